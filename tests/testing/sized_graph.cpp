#include "testing/sized_graph.h"

#include <array>

#include "ops/contractions.h"
#include "ops/control.h"
#include "ops/indexing.h"
#include "ops/math.h"
#include "ops/selection.h"
#include "testing/random.h"

namespace fusee::test {
namespace {

using namespace ops;

/// Every value is a vector of digits.
class SizedGenerator {
 public:
  explicit SizedGenerator(uint64_t seed) : random_(seed) {}

  Graph generate() {
    Values values{builder_.parameter("x", {DType::kI64, {builder_.symbol("n", 9)}})};
    extend(values, random_.between(3, 7), 0);
    builder_.output("total", total(random_.pick(values)));
    for (const char* name : {"y", "z"}) builder_.output(name, name[0] == 'y' ? values.back() : random_.pick(values));
    builder_.output("last_total", total(values.back()));
    return builder_.finish();
  }

 private:
  static constexpr int kDeepest = 2;
  static constexpr int64_t kLongest = 40;

  static Value digits(Value x) { return remainder(x, constant(x.builder(), DType::kI64, int64_t{10})); }
  static Value total(Value x) { return reshape(reduce(ReduceKind::kSum, x, {0}), {}); }
  Value length(Value x) { return size_value(builder_, x.size(0)); }
  Dim size(Value x) { return read_sizes(std::array{x}, std::array{random_.pick<int64_t>({0, 1, 5, 300})})[0]; }

  /// Returns the last value.
  Value extend(Values& values, int64_t steps, int depth) {
    while (steps-- > 0) values.push_back(digits(step(values, depth)));
    return values.back();
  }

  Value step(const Values& values, int depth) {
    const Value x = random_.chance(0.7) ? values.back() : random_.pick(values);
    const Value other = random_.pick(values);
    switch (random_.between(0, depth < kDeepest ? 11 : 7)) {
      case 0: return take(x, 0, true_positions(x > random_.between(0, 6)));
      case 1: return take(x, 0, distinct_rows(x, {.sorted = random_.chance(0.5)}).firsts);
      case 2: return arg_sort(x, 0, random_.chance(0.5), size(minimum(digits(total(other)), length(x))));
      case 3: {
        const Value start = minimum(digits(total(other)), length(x));
        return slice(x, 0, size(start), size(minimum(length(x) - start, kLongest)));
      }
      case 4: return slice(concat(std::array{x, other}, 0), 0, 0, min(x.size(0) + other.size(0), kLongest));
      case 5: return pad_with_zeros(scan(ReduceKind::kSum, x, 0), 0, size(total(other) & 3), 1) + 3;
      case 6: return iota(builder_, size(digits(total(x)))) * 7 + total(other);
      case 7: return outer_product_sums(x, other);
      case 8: return either(values, x, depth);
      case 9: return until_long(values, x, depth);
      case 10: return rows_of_loop(values, x, depth, true);
      default: return rows_of_loop(values, x, depth, false);
    }
  }

  static Value outer_product_sums(Value x, Value other) {
    const Value table = cast(digits(unsqueeze(x, 1) + other), DType::kF32);
    return cast(reshape(reduce(ReduceKind::kSum, matmul(table, transpose(table, 0, 1)), {1}), x.shape()), DType::kI64);
  }

  /// One side reads an element that exists only if it is taken.
  Value either(const Values& values, Value x, int depth) {
    const auto side = [&](bool has_third) {
      Values inner = values;
      if (has_third) inner.push_back(slice(x, 0, size(minimum(length(x), 2)), 1));
      return Values{extend(inner, random_.between(0, 2), depth + 1)};
    };
    const Value is_long = (length(x) > 2) & equal(total(x) & 1, 0);
    return branch(is_long, [&] { return side(true); }, [&] { return side(false); }, true)[0];
  }

  /// One state is replaced on each trip, and the other grows.
  Value until_long(const Values& values, Value x, int depth) {
    const bool swaps = random_.chance(0.3);
    const auto body = [&](Value index, const Values& states) {
      Values inner = values;
      inner.push_back(digits(states[0] + index));
      const Value next = extend(inner, random_.between(1, 2), depth + 1);
      const Value longer = concat(std::array{states[1], next}, 0);
      return Trip{{swaps ? states[1] : next, longer}, {}, length(longer) < kLongest};
    };
    const Values last = loop(builder_, 3, total(x) > 5, {x, iota(builder_, 0)}, body, Resizing{{0}, {0}}).states;
    return random_.pick(last);
  }

  Value rows_of_loop(const Values& values, Value x, int depth, bool ends_early) {
    const auto body = [&](Value index, const Values& states) {
      Values inner = values;
      inner.push_back(digits(x + index));
      const Value sum = states[0] + total(extend(inner, random_.between(1, 2), depth + 1));
      return Trip{{sum}, {sum}, ends_early ? not_equal(sum & 3, 0) : Value()};
    };
    return loop(builder_, min(x.size(0), 4), {}, {total(x)}, body, Resizing()).stacks[0];
  }

  Random random_;
  Builder builder_;
};

}  // namespace

Graph random_sized_graph(uint64_t seed) { return SizedGenerator(seed).generate(); }

Tensor random_digits(uint64_t seed, int64_t count) {
  Random random(seed);
  Tensor digits = Tensor::zeros(DType::kI64, {count});
  for (int64_t i = 0; i < count; ++i) digits.data<int64_t>()[i] = random.between(0, 9);
  return digits;
}

}  // namespace fusee::test
