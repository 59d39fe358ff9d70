#include "ops/selection.h"

#include <array>

#include "ops/control.h"
#include "ops/indexing.h"
#include "ops/math.h"
#include "ops/reductions.h"
#include "ops/searching.h"
#include "support/error.h"

namespace fusee::ops {
namespace {

Value flat(Value x) { return reshape(x, {x.type().numel()}); }
Value total(Value flags) { return reshape(sum(cast(flat(flags), DType::kI64), {0}), {}); }

Value zeros(Builder& builder, const Shape& shape) { return broadcast_to(size_value(builder, 0), shape); }

/// Reads a count that is at most `limit`, and gives it a hint that is too.
Dim read_count(Value count, const Dim& limit) {
  const int64_t most = limit.evaluate(hints_of(count.builder().symbols()));
  return read_sizes(std::array{count}, std::array{most - most / 2})[0];
}

/// The order of a matrix's rows, by a stable sort for each column from the last to the first.
Value sort_rows(Value rows) {
  Builder& builder = rows.builder();
  if (rows.size(1) == 1) return arg_sort(flat(rows), 0, false);
  const auto by_column = [&](Value trip, const Values& order) {
    const Value keys = take(take(rows, 1, size_value(builder, rows.size(1) - 1) - trip), 0, order[0]);
    return Trip{{take(order[0], 0, arg_sort(keys, 0, false))}};
  };
  return loop(builder, rows.size(1), {}, {iota(builder, rows.size(0))}, by_column).states[0];
}

/// For each of the `boxes`, whether it overlaps the `chosen` one by more than the limit. The five rows of each hold the
/// low and high corners and the area.
Value overlaps(Value boxes, Value chosen, Value limit) {
  const auto all = [&](int row) { return flat(slice(boxes, 0, row, 1)); };
  const auto own = [&](int row) { return slice(chosen, 0, row, 1); };
  // These are one instruction each, since they need not pass NaN on.
  const auto lesser = [](Value a, Value b) { return select(a < b, a, b); };
  const auto greater = [](Value a, Value b) { return select(a > b, a, b); };
  const auto shared_side = [&](int axis) {
    const Value length = lesser(all(2 + axis), own(2 + axis)) - greater(all(axis), own(axis));
    return greater(length, constant_like(length, 0));
  };
  const Value shared = shared_side(0) * shared_side(1);
  return cast(select(shared > 0, shared / (all(4) + own(4) - shared), 0), limit.dtype()) > limit;
}

/// Keeps up to `most` of the boxes, which are sorted by score. Each trip keeps the first box that is left, and tests
/// all the others against it. Returns the places of those that are kept, and of those that are left.
std::array<Value, 2> keep_some(Value boxes, Value most, Value most_overlap) {
  constexpr int64_t kMostTrips = 128;
  Builder& builder = boxes.builder();
  const Dim& count = boxes.size(1);
  const Value none = size_as(builder, count, DType::kI32);
  const auto keep_one = [&](Value trip, const Values& states) {
    const Value place = cast(states[0], DType::kI64);
    const Value is_gone = (states[1] <= states[0]) | overlaps(boxes, take(boxes, 1, place), most_overlap);
    const Value left = select(is_gone, none, states[1]);
    const Value next = reshape(amin(left, {0}), {});
    const Value kept = put_slices(states[2], 0, flat(trip), flat(place), std::nullopt);
    return Trip{{next, left, kept, trip + 1}, {}, (next < none) & (trip + 1 < most)};
  };
  const Values first{constant(builder, DType::kI32, int64_t{0}), cast(iota(builder, count), DType::kI32),
                     zeros(builder, {kMostTrips}), size_value(builder, 0)};
  const Values last = loop(builder, kMostTrips, {}, first, keep_one).states;
  return {slice(last[2], 0, 0, read_count(last[3], kMostTrips)), true_positions(last[1] < none)};
}

/// The `names` of the boxes that are kept. After each round, only the boxes that are left go on.
Value keep_greedily(Value boxes, Value names, const Suppression& limits) {
  Builder& builder = boxes.builder();
  const auto goes_on = [&](const Values& states) {
    return (size_value(builder, states[1].size(0)) > 0) & (size_value(builder, states[2].size(0)) < limits.most);
  };
  const auto round = [&](Value /*trip*/, const Values& states) {
    const Value remaining = slice(states[1], 0, 0, states[0].size(1));
    const auto [kept, left] =
        keep_some(states[0], limits.most - size_value(builder, states[2].size(0)), limits.most_overlap);
    const Values next{take(states[0], 1, left), take(remaining, 0, left),
                      concat(std::array{states[2], take(remaining, 0, kept)}, 0)};
    return Trip{next, {}, goes_on(next)};
  };
  const Values first{boxes, names, zeros(builder, {0})};
  return loop(builder, std::nullopt, goes_on(first), first, round, Resizing{{1}, {0}, {0}}).states[2];
}

}  // namespace

Dim size_from_data(Builder& builder, int64_t hint) {
  return builder.symbol(fmt::format("size{}", builder.symbols().size()), std::max<int64_t>(hint, 0),
                        Symbol::Kind::kFromData);
}

Shape read_sizes(std::span<const Value> scalars, std::span<const int64_t> hints) {
  Builder& builder = scalars[0].builder();
  Values pieces;
  Shape symbols;
  for (const Value& scalar : scalars) {
    symbols.push_back(size_from_data(builder, hints[pieces.size()]));
    pieces.push_back(reshape(cast(scalar, DType::kI64), {1}));
  }
  Value all = concat(pieces, 0);
  if (builder.body() != kNoLoop) all = builder.add(op::Capture{}, {all, Value(&builder, builder.body())});
  builder.add(op::ReadSizes{symbols}, {all});
  return symbols;
}

void assert_size(Builder& builder, const Dim& slack, std::string_view failure, const Dim& elements) {
  if (elements == 0 || provably_le(0, slack)) return;
  const Value place =
      builder.body() == kNoLoop ? constant(builder, DType::kBool, int64_t{1}) : Value(&builder, builder.body());
  builder.add(op::Assert{{slack, elements, fmt::format("{}: {}", to_string(builder.origin()), failure)}}, {place});
}

Value true_positions(Value x) {
  const Value mask = cast(x, DType::kBool);
  return true_positions(mask, x.type().numel() == 0 ? 0 : read_count(total(mask), x.type().numel()));
}

Value Selector::true_positions(Value x) {
  const Value mask = cast(x, DType::kBool);
  const std::pair key(mask.id(), x.builder().body());
  if (const auto found = positions_.find(key); found != positions_.end()) return found->second;
  const auto find = [](const Values& operands) { return Values{ops::true_positions(operands[0])}; };
  return positions_[key] = select({mask}, find)[0];
}

Distinct distinct_rows(Value x, const Distinction& how) {
  Builder& builder = x.builder();
  const Dim& count = x.size(0);
  const Value rows = reshape(x.dtype() == DType::kBool ? cast(x, DType::kU8) : widen(x),
                             {count, numel(std::span(x.shape()).subspan(1))});
  const Value order = sort_rows(rows);
  const Value places = iota(builder, count);
  const Value here = take(rows, 0, order);
  const Value before = take(here, 0, maximum(places - 1, 0));
  Value differs = not_equal(here, before);
  if (how.joins_nans) differs = differs & (equal(here, here) | equal(before, before));
  const Value is_first = equal(places, 0) | flat(amax(differs, {1}));
  const Value starts = true_positions(is_first);
  const Value ends = slice(concat(std::array{starts, iota(builder, 1, count)}, 0), 0, 1, starts.size(0));
  const Value groups = scan(ReduceKind::kSum, cast(is_first, DType::kI64), 0) - 1;
  const Distinct ascending{take(order, 0, starts), put_slices(zeros(builder, {count}), 0, order, groups, std::nullopt),
                           ends - starts};
  if (how.sorted) return ascending;
  const Value by_first = arg_sort(ascending.firsts, 0, false);
  return {take(ascending.firsts, 0, by_first), take(arg_sort(by_first, 0, false), 0, ascending.inverse),
          take(ascending.counts, 0, by_first)};
}

Value suppress_overlaps(Value low, Value high, Value scores, const Suppression& limits) {
  Builder& builder = scores.builder();
  const Dim lines = scores.size(0) * scores.size(1);
  const Value classes = size_value(builder, max(scores.size(1), 1));
  const Value sides = high - low;
  const Value boxes = concat(std::array{low, high, slice(sides, 2, 0, 1) * slice(sides, 2, 1, 1)}, 2);
  const auto of_line = [&](Value line) {
    const Value own = take(reshape(scores, {lines, scores.size(2)}), 0, line);
    const Value eligible = true_positions(limits.least_score ? own > limits.least_score : equal(own, own));
    const Value order = take(eligible, 0, arg_sort(take(own, 0, eligible), 0, true));
    const Value sorted = take(boxes, {0, 1}, std::array{line / classes, order}, 0, false);
    const Value kept = unsqueeze(keep_greedily(transpose(sorted, 0, 1), order, limits), 1);
    const auto column = [&](Value index) { return broadcast_to(index, kept.shape()); };
    return concat(std::array{column(line / classes), column(elementwise(ScalarOp::kRem, line, classes)), kept}, 1);
  };
  if (lines == 1) return of_line(size_value(builder, 0));
  const auto add_line = [&](Value line, const Values& rows) {
    return Trip{{concat(std::array{rows[0], of_line(line)}, 0)}};
  };
  return loop(builder, lines, {}, {zeros(builder, {0, 3})}, add_line, Resizing{{0}}).states[0];
}

}  // namespace fusee::ops
