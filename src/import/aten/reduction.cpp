// Reductions, scans and softmax.
#include <algorithm>
#include <cmath>

#include "import/aten/promotion.h"
#include "import/aten/sizes.h"
#include "import/aten/table.h"
#include "ops/math.h"
#include "ops/norms.h"
#include "ops/reductions.h"
#include "support/error.h"

namespace fusee::aten {
namespace {

using enum ReduceKind;

/// The arguments `self`, `dim` and `keepdim` of a reduction. An empty list of axes means all axes.
class Reduction {
 public:
  explicit Reduction(const Call& c) : x(c.tensor(0)) {
    const int rank = x.rank();
    if (c.has("dim")) axes = c.axes("dim", rank);
    if (rank == 0) x = reshape(x, {1});
    if (axes.empty()) axes = ops::axis_range(0, x.rank());
    keep_ = rank > 0 && c.flag("keepdim");
  }

  /// The input as `dtype`, and then widened.
  Value wide(DType dtype) const { return ops::widen(cast(x, dtype)); }
  Value finish(Value reduced, DType dtype) const { return cast(keep_ ? reduced : ops::squeeze(reduced, axes), dtype); }

  void require_elements() const {
    require(std::ranges::none_of(axes, [&](int axis) { return x.size(axis) == 0; }), "a reduced axis is empty");
  }

  Value x;  ///< Has at least one axis.
  ops::Axes axes;

 private:
  bool keep_ = false;
};

/// Sums and products of bools and integers are i64.
DType accumulator_dtype(const Call& c) {
  const DType dtype = c.tensor(0).dtype();
  return c.dtype("dtype", is_float(dtype) ? dtype : DType::kI64);
}

DType floats_dtype(const Call& c) {
  const DType dtype = c.dtype("dtype", c.tensor(0).dtype());
  require(is_float(dtype), "it takes floats, not {}", to_string(dtype));
  return dtype;
}

template <ReduceKind kKind>
Value accumulate(const Call& c) {
  const Reduction r(c);
  const DType dtype = accumulator_dtype(c);
  return r.finish(reduce(kKind, r.wide(dtype), r.axes), dtype);
}

Value mean(const Call& c) {
  const Reduction r(c);
  const DType dtype = floats_dtype(c);
  return r.finish(ops::mean(cast(r.x, compute_dtype(dtype)), r.axes), dtype);
}

template <ReduceKind kKind>
Value extreme(const Call& c) {
  const Reduction r(c);
  r.require_elements();
  return r.finish(reduce(kKind, r.x, r.axes), r.x.dtype());
}

/// Without an axis, the index is into the flattened tensor.
template <ReduceKind kKind>
Value extreme_index(const Call& c) {
  const Reduction r(c);
  r.require_elements();
  if (r.axes.size() == 1) return r.finish(ops::arg_extreme(kKind, r.x, r.axes[0]), DType::kI64);
  const Value index = ops::arg_extreme(kKind, as_vector(r.x), 0);
  return r.finish(reshape(index, Shape(r.x.rank(), 1)), DType::kI64);
}

template <ReduceKind kKind>
Value arg_extreme(const Call& c) {
  require(c.tensor(0).dtype() != DType::kBool, "it does not take bools");
  return extreme_index<kKind>(c);
}

template <ReduceKind kKind>
Values extreme_and_index(const Call& c) {
  return {extreme<kKind>(c), extreme_index<kKind>(c)};
}

/// Unlike the other reductions, any and all take an empty list of axes to mean no axes.
template <ReduceKind kKind>
Value any_or_all(const Call& c) {
  const DType dtype = c.tensor(0).dtype() == DType::kU8 ? DType::kU8 : DType::kBool;
  if (c.has("dim") && c.sizes("dim").empty()) return cast(cast(c.tensor(0), DType::kBool), dtype);
  const Reduction r(c);
  return r.finish(reduce(kKind, cast(r.x, DType::kBool), r.axes), dtype);
}

/// The mean, in f64. Eager keeps a running mean, which cannot overflow and is exact if all elements are equal. Summing
/// narrower floats in f64 has both properties. An f64 input is summed as offsets from the point of its range that is
/// nearest to zero.
Value wide_mean(const Reduction& r) {
  if (r.x.dtype() != DType::kF64) return ops::mean(cast(r.x, DType::kF64), r.axes);
  const Value nearest = minimum(maximum(ops::amin(r.x, r.axes), 0), ops::amax(r.x, r.axes));
  const Value origin = select(ops::is_inf(nearest), 0, nearest);
  return origin + ops::mean(r.x - origin, r.axes);
}

/// In f64, as in eager: the squares of f32 values overflow or vanish long before their deviation does.
Value variance(const Call& c, Value (*then)(Value)) {
  const Reduction r(c);
  const DType dtype = floats_dtype(c);
  const Key given = c.has("unbiased") ? "unbiased" : "correction";
  const double correction = c.has(given) ? c.number(given) : 1;
  return r.finish(then(ops::variance(cast(r.x, DType::kF64), r.axes, correction, wide_mean(r))), dtype);
}

Value var(const Call& c) {
  return variance(c, [](Value x) { return x; });
}

Value deviation(const Call& c) { return variance(c, sqrt); }

template <Value (*kSpread)(const Call&)>
Values with_mean(const Call& c) {
  const Reduction r(c);
  return {kSpread(c), r.finish(wide_mean(r), floats_dtype(c))};
}

Value vector_norm(const Call& c) {
  const Reduction r(c);
  const DType dtype = floats_dtype(c);
  const double order = c.has(1) ? c.number(1) : 2;
  if (order < 0 || std::isinf(order)) r.require_elements();
  return r.finish(ops::vector_norm(r.wide(dtype), r.axes, order), dtype);
}

/// Without `ord`, this is the Euclidean norm of all the elements. Matrix norms are refused.
Value vector_or_frobenius_norm(const Call& c) {
  require(!c.has("ord") || Reduction(c).axes.size() == 1, "it is a norm of matrices");
  return vector_norm(c);
}

Value count_nonzero(const Call& c) {
  const Reduction r(c);
  return r.finish(ops::sum(cast(cast(r.x, DType::kBool), DType::kI64), r.axes), DType::kI64);
}

Value log_sum_exp(const Call& c) {
  const Reduction r(c);
  const DType dtype = float_dtype(c, {0});
  return r.finish(ops::log_sum_exp(r.wide(dtype), r.axes), dtype);
}

template <ReduceKind kKind>
Value cumulative(const Call& c) {
  const Reduction r(c);
  const DType dtype = accumulator_dtype(c);
  require(dtype != DType::kBool, "it does not accumulate bools");
  return reshape(scan(kKind, cast(r.x, dtype), r.axes[0]), c.tensor(0).shape());
}

template <Value (*kFunction)(Value, int)>
Value softmax(const Call& c) {
  require(!c.flag("half_to_float"), "half_to_float is not defined on the CPU");
  const Reduction r(c);
  const DType dtype = floats_dtype(c);
  return reshape(cast(kFunction(r.wide(dtype), r.axes[0]), dtype), c.tensor(0).shape());
}

constexpr std::string_view kMoments = "self, dim=None, correction=None, keepdim=False";

/// A scan by doubling: each step combines runs of twice the length, so no exponential overflows. Like eager, it
/// accumulates in f64.
Value running_log_sum_exp(const Call& c) {
  Value x = cast(with_an_axis(float_tensor(c, 0)), DType::kF64);
  const int axis = c.axis("dim", c.tensor(0).rank());
  require(x.size(axis).is_constant(), "the axis has a symbolic size");
  const Value nothing = constant(c.builder(), x.dtype(), identity(kMax, x.dtype()));
  for (int64_t run = 1; run < x.size(axis).constant(); run *= 2) {
    std::vector<Dim> before(x.rank());
    before[axis] = run;
    x = ops::log_add_exp(x, pad(slice(x, axis, 0, x.size(axis) - run), before, std::vector<Dim>(x.rank()), nothing));
  }
  return cast(reshape(x, c.tensor(0).shape()), c.tensor(0).dtype());
}

constexpr Entry kEntries[] = {
    {"logcumsumexp", "self, dim", running_log_sum_exp},
    {"sum", "self, dtype=None", accumulate<kSum>},
    {"sum.dim_IntList", "self, dim, keepdim=False, dtype=None", accumulate<kSum>},
    {"prod", "self, dtype=None", accumulate<kProd>},
    {"prod.dim_int", "self, dim, keepdim=False, dtype=None", accumulate<kProd>},
    {"mean", "self, dtype=None", mean},
    {"mean.dim", "self, dim, keepdim=False, dtype=None", mean},
    {"var.correction", kMoments, var},
    {"std.correction", kMoments, deviation},
    {"var", "self, unbiased=True", var},
    {"std", "self, unbiased=True", deviation},
    {"var.dim", "self, dim, unbiased=True, keepdim=False", var},
    {"std.dim", "self, dim, unbiased=True, keepdim=False", deviation},
    {"var_mean.correction", kMoments, with_mean<var>},
    {"std_mean.correction", kMoments, with_mean<deviation>},
    {"var_mean", "self, unbiased=True", with_mean<var>},
    {"std_mean", "self, unbiased=True", with_mean<deviation>},
    {"var_mean.dim", "self, dim, unbiased=True, keepdim=False", with_mean<var>},
    {"std_mean.dim", "self, dim, unbiased=True, keepdim=False", with_mean<deviation>},
    {"linalg_vector_norm", "self, ord=2, dim=None, keepdim=False, dtype=None", vector_norm},
    {"linalg_norm", "self, ord=None, dim=None, keepdim=False, dtype=None", vector_or_frobenius_norm},
    {"count_nonzero", "self, dim=None", count_nonzero},
    {"count_nonzero.dim_IntList", "self, dim", count_nonzero},
    {"logsumexp, special_logsumexp", "self, dim, keepdim=False", log_sum_exp},

    {"max", "self", extreme<kMax>},
    {"min", "self", extreme<kMin>},
    {"amax", "self, dim=[], keepdim=False", extreme<kMax>},
    {"amin", "self, dim=[], keepdim=False", extreme<kMin>},
    {"aminmax", "self, dim=None, keepdim=False",
     [](const Call& c) { return Values{extreme<kMin>(c), extreme<kMax>(c)}; }},
    {"max.dim", "self, dim, keepdim=False", extreme_and_index<kMax>},
    {"min.dim", "self, dim, keepdim=False", extreme_and_index<kMin>},
    {"argmax", "self, dim=None, keepdim=False", arg_extreme<kMax>},
    {"argmin", "self, dim=None, keepdim=False", arg_extreme<kMin>},

    {"any", "self", any_or_all<kMax>},
    {"any.dim", "self, dim, keepdim=False", any_or_all<kMax>},
    {"any.dims", "self, dim=None, keepdim=False", any_or_all<kMax>},
    {"all", "self", any_or_all<kMin>},
    {"all.dim", "self, dim, keepdim=False", any_or_all<kMin>},
    {"all.dims", "self, dim=None, keepdim=False", any_or_all<kMin>},

    {"cumsum", "self, dim, dtype=None", cumulative<kSum>},
    {"cumprod", "self, dim, dtype=None", cumulative<kProd>},

    {"_softmax", "self, dim, half_to_float", softmax<ops::softmax>},
    {"_log_softmax", "self, dim, half_to_float", softmax<ops::log_softmax>},
    {"softmax.int, special_softmax", "self, dim, dtype=None", softmax<ops::softmax>},
    {"log_softmax.int, special_log_softmax", "self, dim, dtype=None", softmax<ops::log_softmax>},
    {"_safe_softmax", "self, dim, dtype=None", softmax<ops::safe_softmax>},
};

}  // namespace

std::span<const Entry> reduction_entries() { return kEntries; }

}  // namespace fusee::aten
