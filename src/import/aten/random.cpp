// Random ops. They have the same distributions as in eager, but draw different numbers.
#include "ops/random.h"

#include <cmath>
#include <numbers>

#include "import/aten/promotion.h"
#include "import/aten/sizes.h"
#include "import/aten/table.h"
#include "ops/indexing.h"
#include "ops/math.h"
#include "ops/reductions.h"
#include "ops/searching.h"
#include "support/error.h"

namespace fusee::aten {
namespace {

/// Draws random numbers with the shape and dtype of the op's result.
struct Draw {
  explicit Draw(const Call& c) : random(c.seed()) {
    require(c.result() != nullptr, "the type of its result is not known");
    require(!c.has("device") || c.text("device") == "cpu", "the device is {}, not cpu", c.text("device"));
    require(!c.flag("pin_memory"), "the memory is pinned");
    type = *c.result();
  }

  DType precision() const {
    require(is_float(type.dtype), "it makes floats, not {}", to_string(type.dtype));
    return compute_dtype(type.dtype);
  }
  Value uniform(DType dtype) { return random.uniform(type.shape, dtype); }
  Value normal() { return random.normal(type.shape, precision()); }
  Value rounded(Value x) const { return cast(x, type.dtype); }

  ops::Random random;
  Type type;
};

double positive(const Call& c, Key key) {
  require(c.number(key) > 0, "a parameter is not positive");
  return c.number(key);
}

Value uniform(const Call& c) {
  Draw draw(c);
  const DType precision = draw.precision();
  const Value unit = draw.uniform(draw.type.dtype);
  if (!c.has("from")) return unit;
  const double span = c.number("to") - c.number("from");
  require(span >= 0 && span <= ops::largest_finite(draw.type.dtype), "the range is reversed, or too wide");
  const Value x = draw.rounded(cast(unit, precision) * span + c.number("from"));
  return select(x < c.checked_operand("to", x.dtype()), x, c.checked_operand("from", x.dtype()));
}

Value normal(const Call& c) {
  Draw draw(c);
  if (!c.has("std")) return draw.rounded(draw.normal());
  const Value deviation = c.operand("std", draw.precision());
  require(c.is<Value>("std") || c.number("std") >= 0, "the deviation is negative");
  return draw.rounded(draw.normal() * ops::checked(deviation, deviation >= 0) + c.operand("mean", draw.precision()));
}

Value log_normal(const Call& c) {
  Draw draw(c);
  return draw.rounded(exp(draw.normal() * positive(c, "std") + c.number("mean")));
}

Value exponential(const Call& c) {
  Draw draw(c);
  return draw.rounded(draw.random.exponential(draw.type.shape, draw.precision()) / positive(c, "lambd"));
}

Value cauchy(const Call& c) {
  Draw draw(c);
  const Value angle = (draw.uniform(DType::kF64) - 0.5) * std::numbers::pi;
  const Value x = elementwise(ScalarOp::kTan, {angle}) * positive(c, "sigma") + c.number("median");
  return draw.rounded(cast(x, draw.precision()));
}

Value geometric(const Call& c) {
  Draw draw(c);
  require(positive(c, "p") < 1, "the probability is not below 1");
  const Value time = draw.random.exponential(draw.type.shape, DType::kF64) / -std::log1p(-c.number("p"));
  return draw.rounded(elementwise(ScalarOp::kCeil, {time}));
}

Value randint(const Call& c) {
  Draw draw(c);
  const Dim low = c.has("low") ? c.size("low") : 0;
  const Dim high = c.size(c.has("high") ? "high" : "to");
  const DType dtype = draw.type.dtype;
  if (dtype != DType::kI64) {
    const int64_t largest = is_float(dtype) ? 256 : std::get<int64_t>(identity(ReduceKind::kMin, dtype));
    const int64_t least = is_float(dtype) ? -256 : std::get<int64_t>(identity(ReduceKind::kMax, dtype));
    const int64_t scale = is_float(dtype) && !is_half(dtype) ? 65536 : 1;
    require(provably_le(least * scale, low) && provably_le(high - 1, largest * scale), "the range may not fit {}",
            to_string(dtype));
  }
  const Value span = size_value(c.builder(), high - low);
  require(!provably_le(high, low), "the range is empty");
  const Value offset =
      elementwise(ScalarOp::kRem, draw.random.bits(draw.type.shape), cast(ops::checked(span, span > 0), DType::kU64));
  return draw.rounded(cast(offset, DType::kI64) + size_value(c.builder(), low));
}

Value permutation(const Call& c) {
  Draw draw(c);
  require(draw.type.dtype == DType::kI64 || draw.type.dtype == DType::kI32, "it may not fit its dtype");
  return draw.rounded(ops::arg_sort(cast(draw.random.bits(draw.type.shape), DType::kI64), 0, false));
}

Value bernoulli(const Call& c) {
  Draw draw(c);
  const Key key = c.has("p") ? Key("p") : Key(0);
  require(c.is<Value>(key) ? is_float(c.tensor(key).dtype()) : c.number(key) >= 0 && c.number(key) <= 1,
          "it is given no probability");
  const DType dtype = c.is<Value>(key) ? compute_dtype(c.tensor(key).dtype()) : DType::kF32;
  const Value p = c.operand(key, dtype);
  return draw.rounded(draw.uniform(dtype) < ops::checked(p, (p >= 0) & (p <= 1)));
}

/// The result, and the mask of what is kept.
Values dropout(const Call& c) {
  const Value x = float_tensor(c, 0);
  if (c.has("train") && !c.flag("train"))
    return {c.tensor(0), broadcast_to(constant(c.builder(), DType::kBool, 1), x.shape())};
  const double kept = 1 - c.number("p");
  require(kept >= 0 && kept <= 1, "it is given no probability");
  const Value mask = ops::Random(c.seed()).uniform(x.shape(), DType::kF32) < kept;
  return {cast(x * cast(mask, x.dtype()) * (kept == 0 ? 0 : 1 / kept), c.tensor(0).dtype()), mask};
}

/// The result, and the slopes.
Values random_relu(const Call& c) {
  const Value x = float_tensor(c, 0);
  const DType dtype = c.tensor(0).dtype();
  const double lower = c.number("lower");
  const double upper = c.number("upper");
  if (!c.flag("training")) return {cast(select(x > 0, x, x * ((lower + upper) / 2)), dtype), c.tensor("noise")};
  const Value drawn = ops::Random(c.seed()).uniform(x.shape(), x.dtype()) * (upper - lower) + lower;
  const Value slope = cast(select(x <= 0, drawn, 1), dtype);
  return {c.tensor(0) * slope, slope};
}

Value multinomial(const Call& c) {
  Draw draw(c);
  Value weights = float_tensor(c, 0);
  require(weights.rank() == 1 || weights.rank() == 2, "the weights have rank {}", weights.rank());
  const int last = weights.rank() - 1;
  const Dim count = c.size("num_samples");
  require(provably_le(1, count) && weights.size(last) != 0, "it takes no sample, or has no category");
  weights = ops::checked(weights, (weights >= 0) & ~ops::is_inf(weights) & (ops::sum(weights, {last}) > 0));
  if (c.flag("replacement") && count != 1) {
    const Value totals = scan(ReduceKind::kSum, cast(weights, DType::kF64), last);
    const Value whole = slice(totals, last, totals.size(last) - 1, 1);
    return ops::search_sorted(totals, draw.uniform(DType::kF64) * whole, true);
  }
  // Each category draws an exponential waiting time whose rate is its weight. The samples are the earliest categories.
  require(count == 1 || provably_le(count, weights.size(last)), "there may be more samples than categories");
  const Value speeds = weights / draw.random.exponential(weights.shape(), weights.dtype());
  return count == 1 ? ops::arg_extreme(ReduceKind::kMax, speeds, last)
                    : slice(ops::arg_sort(speeds, last, true), last, 0, count);
}

constexpr Entry kEntries[] = {
    {"rand", "size, OPTIONS", uniform},
    {"rand_like", "self, OPTIONS, memory_format=None", uniform},
    {"uniform", "self, from=0, to=1, generator=None", uniform},
    {"randn", "size, OPTIONS", normal},
    {"randn_like", "self, OPTIONS, memory_format=None", normal},
    {"normal_functional", "self, mean=0, std=1, generator=None", normal},
    {"normal.Tensor_float", "mean, std=1, generator=None", normal},
    {"normal.float_Tensor, normal.Tensor_Tensor", "mean, std, generator=None", normal},
    {"normal.float_float", "mean, std, size, generator=None, OPTIONS", normal},
    {"log_normal", "self, mean=1, std=2, generator=None", log_normal},
    {"exponential", "self, lambd=1, generator=None", exponential},
    {"cauchy", "self, median=0, sigma=1, generator=None", cauchy},
    {"geometric", "self, p, generator=None", geometric},
    {"randint", "high, size, dtype=4, layout=None, device=None, pin_memory=None", randint},
    {"randint.low", "low, high, size, dtype=4, layout=None, device=None, pin_memory=None", randint},
    {"randint_like", "self, high, OPTIONS, memory_format=None", randint},
    {"randint_like.low_dtype", "self, low, high, OPTIONS, memory_format=None", randint},
    {"random.to", "self, to, generator=None", randint},
    {"randperm", "n, dtype=4, layout=None, device=None, pin_memory=None", permutation},
    {"bernoulli", "self, generator=None", bernoulli},
    {"bernoulli.p, bernoulli.Tensor", "self, p, generator=None", bernoulli},
    {"native_dropout", "input, p, train", dropout},
    {"rrelu_with_noise_functional",
     "self, noise, lower=0.125, upper=0.3333333333333333, training=False, generator=None", random_relu},
    {"rrelu", "self, lower=0.125, upper=0.3333333333333333, training=False, generator=None",
     [](const Call& c) {
       return call(c, "rrelu_with_noise_functional",
                   {c.argument(0), c.argument(0), c.argument(1), c.argument(2), c.argument(3)})[0];
     }},
    {"multinomial", "self, num_samples, replacement=False, generator=None", multinomial},
};

}  // namespace

std::span<const Entry> random_entries() { return kEntries; }

}  // namespace fusee::aten
