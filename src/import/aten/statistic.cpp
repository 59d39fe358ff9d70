// Statistics and integrals along an axis that PyTorch builds from sums and sorts, and the test for membership.
#include <limits>

#include "import/aten/composing.h"
#include "import/aten/promotion.h"
#include "import/aten/sizes.h"
#include "ops/indexing.h"
#include "ops/math.h"
#include "ops/reductions.h"
#include "support/error.h"

namespace fusee::aten {
namespace {

Value sum_of_numbers(const Call& c) {
  const Value x = c.tensor(0);
  const Value numbers = is_float(x.dtype()) ? select(ops::is_nan(x), 0, x) : x;
  return result_of(c, "sum.dim_IntList", numbers, c.argument("dim"), c.argument("keepdim"), c.argument("dtype"));
}

Value mean_of_numbers(const Call& c) {
  require(is_float(c.tensor(0).dtype()), "it takes floats");
  const Value count = result_of(c, "sum.dim_IntList", ~ops::is_nan(c.tensor(0)), c.argument("dim"), c.flag("keepdim"));
  return result_of(c, "div.Tensor", sum_of_numbers(c), count);
}

/// The elements of `sorted`, along its last axis, at ranks that need not be whole.
Value at_ranks(const Call& c, Value sorted, Value ranks) {
  const auto at = [&](Value places) { return ops::take_along(sorted, sorted.rank() - 1, cast(places, DType::kI64)); };
  const std::string_view method = c.text("interpolation");
  const Value below = ops::floor(ranks);
  const Value above = elementwise(ScalarOp::kCeil, {ranks});
  if (method == "lower" || method == "higher") return at(method == "lower" ? below : above);
  if (method == "nearest") return at(elementwise(ScalarOp::kRound, {ranks}));
  require(method == "linear" || method == "midpoint", "the interpolation '{}' is unknown", method);
  const Value weight = method == "linear" ? cast(ranks - below, sorted.dtype()) : constant_like(at(below), 0.5);
  return ops::lerp(at(below), at(above), weight);
}

/// NaNs sort last. Unless they are skipped, one makes every quantile NaN.
template <bool kSkipsNan>
Value quantile(const Call& c) {
  const Value x = c.tensor(0);
  require(x.dtype() == DType::kF32 || x.dtype() == DType::kF64, "it takes f32 or f64");
  Value q = c.is<Value>("q") ? c.tensor("q") : c.operand("q", x.dtype());
  require(q.rank() <= 1 && q.dtype() == x.dtype(), "q is no number or vector of the input's dtype");
  q = ops::checked(q, (q >= 0) & (q <= 1));
  const bool has_axis = c.has("dim") && x.rank() > 0;
  const int axis = has_axis ? c.axis("dim", x.rank()) : 0;
  const Value rows = has_axis ? ops::move_axes(x, axis, x.rank() - 1) : as_vector(x);
  const int last = rows.rank() - 1;
  require(rows.size(last) != 0, "the input is empty");
  const Value numbers = ops::sum(cast(~ops::is_nan(rows), DType::kI64), {last});
  const Value size = size_value(c.builder(), rows.size(last));
  const Value highest = cast(maximum(numbers - 1, 0), x.dtype());
  const Value ranks = minimum(as_vector(q) * highest, highest);
  const Value sorted = result_of(c, "sort", rows);
  Value y = at_ranks(c, sorted, ranks);
  if (!kSkipsNan) y = select(numbers < size, std::numeric_limits<double>::quiet_NaN(), y);

  Shape shape = q.shape();
  for (int i = 0; i < x.rank(); ++i) {
    if (has_axis && i != axis) shape.push_back(x.size(i));
    if ((!has_axis || i == axis) && c.flag("keepdim")) shape.emplace_back(1);
  }
  return reshape(ops::move_axes(y, last, 0), shape);
}

/// Twice the area of each trapezoid, but for a constant width.
Value trapezoids(const Call& c) {
  const Value y = c.tensor("y");
  require(y.rank() > 0 && y.dtype() != DType::kBool, "it takes numbers along an axis");
  const int axis = c.axis("dim", y.rank());
  const auto ends = [&](Value x, int first) { return slice(x, axis, first, max(x.size(axis) - 1, 0)); };
  const Value heights = ends(y, 0) + ends(y, 1);
  if (!c.has("x")) return heights;
  Value x = c.tensor("x");
  if (x.rank() == 1) x = ops::along(x, axis, y.rank());
  while (x.rank() < y.rank()) x = ops::unsqueeze(x, 0);
  return result_of(c, "mul.Tensor", heights, ends(x, 1) - ends(x, 0));
}

template <bool kCumulative>
Value integral(const Call& c) {
  const Value sums = result_of(c, kCumulative ? "cumsum" : "sum.dim_IntList", trapezoids(c), c.argument("dim"));
  return result_of(c, "mul.Scalar", sums, c.has("dx") ? c.number("dx") / 2 : 0.5);
}

/// Whether each element of x is in a set of any size, by a binary search.
Value is_in_sorted(const Call& c, Value x, Value set) {
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  const bool has_nan = is_float(x.dtype());
  // A NaN would mislead the search.
  const Value sorted = result_of(c, "sort", has_nan ? select(ops::is_nan(set), kInfinity, set) : set);
  const Value place = result_of(c, "searchsorted.Tensor", sorted, x);
  const Value found = equal(ops::take(ops::pad_with_zeros(sorted, 0, 0, 1), 0, place), x) &
                      (place < size_value(c.builder(), set.size(0)));
  return has_nan ? found & (not_equal(x, kInfinity) | result_of(c, "any", equal(set, kInfinity))) : found;
}

Value is_in(const Call& c) {
  constexpr int64_t kFew = 64;
  const DType dtype = common_dtype(c, {0, 1});
  require(dtype != DType::kBool, "it does not take bools");
  const auto operand = [&](int i) {
    return ops::widen(c.is<Value>(i) ? cast(c.tensor(i), dtype) : c.operand(i, dtype));
  };
  const Value x = operand(0);
  const Value set = as_vector(operand(1));
  const bool compares_all = x.rank() == 0 || provably_le(set.size(0), kFew);
  const Value found =
      compares_all ? result_of(c, "any.dim", equal(ops::unsqueeze(x, x.rank()), set), -1) : is_in_sorted(c, x, set);
  return c.flag("invert") ? ~found : found;
}

Value sum_to_size(const Call& c) {
  const Value x = c.tensor(0);
  const Shape shape = c.sizes("size");
  const int leading = x.rank() - static_cast<int>(shape.size());
  require(leading >= 0, "the size has more axes than the tensor");
  ops::Axes axes;
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (axis < leading || (shape[axis - leading] == 1 && x.size(axis) != 1)) axes.push_back(axis);
  }
  require(!axes.empty(), "it has nothing to sum, and would return its operand");
  const Value sums = result_of(c, "sum.dim_IntList", x, axes, true);
  return conform(ops::squeeze(sums, ops::axis_range(0, leading)), shape);
}

Value norm(const Call& c) {
  const auto given = [&](Key name) { return c.has(name) ? c.argument(name) : Argument(); };
  return result_of(c, "linalg_vector_norm", c.tensor(0), c.has("p") ? c.argument("p") : Argument{2.0}, given("dim"),
                   c.flag("keepdim"), given("dtype"));
}

constexpr std::string_view kQuantile = "self, q, dim=None, keepdim=False, interpolation=linear";

constexpr Entry kEntries[] = {
    {"nansum", "self, dim=None, keepdim=False, dtype=None", sum_of_numbers},
    {"nanmean", "self, dim=None, keepdim=False, dtype=None", mean_of_numbers},
    {"quantile, quantile.scalar", kQuantile, quantile<false>},
    {"nanquantile, nanquantile.scalar", kQuantile, quantile<true>},
    {"sum_to_size", "self, size", sum_to_size},
    {"norm.Scalar", "self, p=2", norm},
    {"norm.ScalarOpt_dtype", "self, p, dtype", norm},
    {"norm.ScalarOpt_dim", "self, p, dim, keepdim=False", norm},
    {"norm.ScalarOpt_dim_dtype", "self, p, dim, keepdim, dtype", norm},
    {"msort", "self", [](const Call& c) { return result_of(c, "sort", c.tensor(0), 0); }},
    {"trapezoid.x, trapz.x", "y, x, dim=-1", integral<false>},
    {"trapezoid.dx, trapz.dx", "y, dx=1, dim=-1", integral<false>},
    {"cumulative_trapezoid.x", "y, x, dim=-1", integral<true>},
    {"cumulative_trapezoid.dx", "y, dx=1, dim=-1", integral<true>},
    {"isin.Tensor_Tensor", "elements, test_elements, assume_unique=False, invert=False", is_in},
    {"isin.Tensor_Scalar", "elements, test_element, assume_unique=False, invert=False", is_in},
    {"isin.Scalar_Tensor", "element, test_elements, assume_unique=False, invert=False", is_in},
};

}  // namespace

std::span<const Entry> statistic_entries() { return kEntries; }

}  // namespace fusee::aten
