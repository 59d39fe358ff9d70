// Sorting, order statistics and running extremes. Every sort is stable, although PyTorch promises that only on request.
#include <array>
#include <limits>

#include "import/aten/sizes.h"
#include "import/aten/table.h"
#include "ops/indexing.h"
#include "ops/math.h"
#include "ops/reductions.h"
#include "support/error.h"

namespace fusee::aten {
namespace {

/// The first `count` values and their indices, or all of them.
Values in_order(const Call& c, bool descending, const std::optional<Dim>& count) {
  const Value x = with_an_axis(c.tensor(0));
  const int axis = c.axis("dim", c.tensor(0).rank());
  require(!count || !provably_le(x.size(axis) + 1, *count), "k is larger than the axis");
  const Value order = ops::arg_sort(x.dtype() == DType::kBool ? cast(x, DType::kU8) : x, axis, descending, count);
  const Shape shape = c.tensor(0).rank() == 0 ? Shape() : order.shape();
  return {reshape(ops::take_along(x, axis, order), shape), reshape(order, shape)};
}

Values sort(const Call& c) { return in_order(c, c.flag("descending"), std::nullopt); }
Value arg_sort(const Call& c) { return sort(c)[1]; }

Values top_k(const Call& c) {
  require(c.tensor(0).dtype() != DType::kBool, "it does not take bools");
  return in_order(c, c.flag("largest"), c.size("k"));
}

/// All the elements. If data leave none, a NaN takes their place, which is eager's median of nothing.
Value whole_line(Value x) {
  const Value line = as_vector(x);
  if (!is_float(x.dtype()) || !is_from_data(line.shape(), x.builder().symbols())) return line;
  const Value nan = constant(x.builder(), x.dtype(), std::numeric_limits<double>::quiet_NaN());
  return concat(std::array{line, broadcast_to(nan, {1 - min(line.size(0), 1)})}, 0);
}

/// Picks from each line along `dim` the element at a given position in sorted order. Without `dim`, the whole tensor is
/// one line.
class Ranking {
 public:
  explicit Ranking(const Call& c)
      : x(c.has("dim") ? with_an_axis(c.tensor(0)) : whole_line(c.tensor(0))),
        axis(c.has("dim") ? c.axis("dim", c.tensor(0).rank()) : 0),
        order_(ops::arg_sort(x.dtype() == DType::kBool ? cast(x, DType::kU8) : x, axis, false)),
        keep_(c.flag("keepdim") && c.tensor(0).rank() > 0) {
    require(x.size(axis) != 0, "the axis is empty");
  }

  Value sorted() const { return ops::take_along(x, axis, order_); }

  /// The values and their indices.
  Values at(Value place) const {
    Shape shape = x.shape();
    shape[axis] = 1;
    const Value index = ops::take_along(order_, axis, broadcast_to(place, shape));
    Values results{ops::take_along(x, axis, index), index};
    for (Value& result : results) result = keep_ ? result : ops::squeeze(result, {axis});
    return results;
  }

  Value x;
  int axis;

 private:
  Value order_;
  bool keep_;
};

Values kth_value(const Call& c) {
  const Ranking r(c);
  require(r.x.dtype() != DType::kBool, "it does not take bools");
  return r.at(size_value(c.builder(), c.size("k") - 1));
}

/// NaNs sort last. The median of a line with a NaN is NaN, unless kSkipsNan is set and the line also has a number.
template <bool kSkipsNan>
Values median(const Call& c) {
  const Ranking r(c);
  require(r.x.dtype() != DType::kBool, "it does not take bools");
  const Value size = size_value(c.builder(), r.x.size(r.axis));
  const Value numbers = ops::sum(cast(~ops::is_nan(r.x), DType::kI64), {r.axis});
  if (kSkipsNan) return r.at((select(numbers > 0, numbers, size) - 1) / 2);
  return r.at(select(numbers < size, numbers, (size - 1) / 2));
}

/// The least of the most frequent values, with the index of its last occurrence.
Values mode(const Call& c) {
  const Ranking r(c);
  const Value place = ops::positions(r.x, r.axis);
  const Value starts = select(not_equal(r.sorted(), ops::roll(r.sorted(), r.axis, 1)), place, 0);
  return r.at(ops::arg_extreme(ReduceKind::kMax, place - scan(ReduceKind::kMax, starts, r.axis), r.axis));
}

/// cummax and cummin. The second result is the latest index at which each extreme occurred.
template <ReduceKind kKind>
Values running_extreme(const Call& c) {
  const Value x = with_an_axis(c.tensor(0));
  const int axis = c.axis("dim", c.tensor(0).rank());
  const Value best = scan(kKind, x, axis);
  const Value index = scan(ReduceKind::kMax, select(equal(x, best) | ops::is_nan(x), ops::positions(x, axis), 0), axis);
  return {reshape(best, c.tensor(0).shape()), reshape(index, c.tensor(0).shape())};
}

constexpr Entry kEntries[] = {
    {"kthvalue", "self, k, dim=-1, keepdim=False", kth_value},
    {"median", "self", [](const Call& c) { return median<false>(c)[0]; }},
    {"nanmedian", "self", [](const Call& c) { return median<true>(c)[0]; }},
    {"median.dim", "self, dim, keepdim=False", median<false>},
    {"nanmedian.dim", "self, dim, keepdim=False", median<true>},
    {"mode", "self, dim=-1, keepdim=False", mode},
    {"cummax", "self, dim", running_extreme<ReduceKind::kMax>},
    {"cummin", "self, dim", running_extreme<ReduceKind::kMin>},
    {"sort", "self, dim=-1, descending=False", sort},
    {"sort.stable", "self, stable, dim=-1, descending=False", sort},
    {"argsort", "self, dim=-1, descending=False", arg_sort},
    {"argsort.stable", "self, stable, dim=-1, descending=False", arg_sort},
    {"topk", "self, k, dim=-1, largest=True, sorted=True", top_k},
};

}  // namespace

std::span<const Entry> sorting_entries() { return kEntries; }

}  // namespace fusee::aten
