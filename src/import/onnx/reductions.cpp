// Reductions, scans, softmax and Det.
#include "import/onnx/table.h"
#include "ops/norms.h"

namespace fusee::onnx {
namespace {

using namespace ops;

using Reducer = Value (*)(Value, const Axes&);

/// How a reduction treats integers. As in ONNX Runtime, a result that they cannot hold saturates.
enum class IntegerMode : uint8_t {
  kInRange,  ///< No result can leave their range.
  kExact,    ///< Computed with integers, and again in f64 to detect wrap-around.
  kReal,     ///< Computed in f64.
};

/// Whether x is a few integers that follow from symbolic sizes. Reducing those cannot overflow, and the result must
/// remain a Dim.
bool holds_sizes(const Call& c, Value x) {
  if (c.builder().nesting().varies(x.id()) || !provably_le(x.type().numel(), kMaxRank)) return false;
  const Known* known = c.translation().constants().peek(x);
  return !known || !known->dims.empty();
}

Value reduced(const Call& c, Reducer function, const Axes& axes, IntegerMode integers) {
  const Value x = c[0];
  if (!is_integer(x.dtype()) || integers == IntegerMode::kInRange) return function(x, axes);
  if (integers == IntegerMode::kExact && holds_sizes(c, x)) return function(x, axes);
  const Value estimate = function(cast(x, DType::kF64), axes);
  return saturated(estimate, integers == IntegerMode::kExact ? function(x, axes) : cast(estimate, x.dtype()));
}

Entry reduction(std::string_view name, IntegerMode integers, Reducer function) {
  return {name, kWide, [=](Call& c) -> Results {
            Axes axes = axes_of(c.dims_from("axes", 1).value_or(std::vector<Dim>()), c[0].rank());
            if (axes.empty() && !c.flag("noop_with_empty_axes")) axes = axis_range(0, c[0].rank());
            const Value result = reduced(c, function, axes, integers);
            return c.flag("keepdims", true) ? result : squeeze(result, axes);
          }};
}

/// The mean. For integers it is rounded toward zero, and does not overflow.
Value exact_mean(Value x, const Axes& axes) {
  if (is_float(x.dtype())) return mean(x, axes);
  if (size_of(x.dtype()) < 8) return cast(mean(cast(x, DType::kI64), axes), x.dtype());
  const Value n = count(x, axes);
  const Value rests = sum(elementwise(ScalarOp::kRem, x, n), axes);
  const Value whole = sum(x / n, axes) + rests / n;
  const Value rest = elementwise(ScalarOp::kRem, rests, n);
  return whole - cast((whole > 0) & (rest < 0), x.dtype()) + cast((whole < 0) & (rest > 0), x.dtype());
}

Value arg_extreme_of(const Call& c, ReduceKind kind) {
  const int axis = axis_of(c.integer("axis", 0), c[0].rank());
  c.require_at_most(1, c[0].size(axis), "the axis is empty");
  const Value index = c.flag("select_last_index")
                          ? c.size(c[0].size(axis) - 1) - arg_extreme(kind, flip(c[0], {axis}), axis)
                          : arg_extreme(kind, c[0], axis);
  return c.flag("keepdims", true) ? index : squeeze(index, {axis});
}

/// Shifts x toward the end of `axis` by `places`, with `fill` in front.
Value delayed(Value x, int axis, const Dim& places, Scalar fill) {
  std::vector<Dim> before(x.rank());
  before[axis] = places;
  return slice(pad(x, before, std::vector<Dim>(x.rank()), constant(x.builder(), x.dtype(), fill)), axis, 0,
               x.size(axis));
}

Value cumulative(const Call& c, ReduceKind kind) {
  const int axis = axis_of(c.integers(1).at(0), c[0].rank());
  const Axes reversed = c.flag("reverse") ? Axes{axis} : Axes{};
  const Value x = flip(c[0], reversed);
  return flip(scan(kind, c.flag("exclusive") ? delayed(x, axis, 1, identity(kind, x.dtype())) : x, axis), reversed);
}

/// A scan by doubling, because subtracting a single maximum would not keep the sum of every prefix in range.
Value log_cumulative_sum(const Call& c) {
  Value x = c[0];
  const int axis = axis_of(c.integer("axis", 0), x.rank());
  for (int64_t reach = 1; !c.at_most(x.size(axis), reach); reach *= 2)
    x = log_add_exp(x, delayed(x, axis, reach, -kInfinity));
  return x;
}

/// Softmax and its relatives. Before opset 13, they flatten all the axes from `axis` on into one.
Entry along_rows(std::string_view name, Value (*function)(Value, int)) {
  return {name, kWide, [=](Call& c) -> Results {
            const Value x = c[0];
            const int axis = axis_of(c.integer("axis", c.opset() < 13 ? 1 : -1), x.rank());
            Shape shape = x.shape();
            if (c.opset() < 13) {
              shape[axis] = numel(std::span(shape).subspan(axis));
              shape.resize(axis + 1);
            }
            return reshape(function(reshape(x, shape), axis), x.shape());
          }};
}

/// Gaussian elimination with row pivoting, unrolled.
Value determinant(const Call& c) {
  constexpr int64_t kLargest = 64;
  Value x = c.ranked(0, 2, kMaxRank);
  const int rows = x.rank() - 2;
  const int64_t size = fix(x.size(rows));
  require<Unsupported>(fix(x.size(-1)) == size && size <= kLargest, "Fusee takes square matrices of up to {} rows",
                       kLargest);
  Value result = constant_like(sum(x, {rows, rows + 1}), 1);
  for (int64_t left = size; left > 0; --left) {
    const Value best = arg_extreme(ReduceKind::kMax, abs(slice(x, rows + 1, 0, 1)), rows);
    const Value at = positions(x, rows);
    x = take_along(x, rows, broadcast_to(select(equal(at, 0), best, select(equal(at, best), 0, at)), x.shape()));
    const Value top = slice(x, rows, 0, 1);
    const Value pivot = slice(top, rows + 1, 0, 1);
    result = result * select(equal(best, 0), pivot, -pivot);
    const Value factors = select(equal(pivot, 0), 0, slice(x, rows + 1, 0, 1) / pivot);
    x = slice(slice(x - factors * top, rows, 1, left - 1), rows + 1, 1, left - 1);
  }
  return squeeze(result, {rows, rows + 1});
}

/// Strips any float-to-float casts that produced x.
Value without_casts(Value x) {
  while (is_float_cast(x)) x = x.operand(0);
  return x;
}

/// log(sum(exp(shifted))), where the maximum of `shifted` is 0. That element's term of 1 is left to log1p, which keeps
/// the digits of the other terms.
Value log_sum_of_shifted(Value shifted, const Axes& axes) {
  const Value greatest = equal(shifted, 0);
  return log1p(sum(select(greatest, 0, exp(shifted)), axes) + (sum(cast(greatest, shifted.dtype()), axes) - 1));
}

}  // namespace

Value precise_log_softmax(Value x, int axis) {
  const Value shifted = x - amax(x, {axis});
  return shifted - log_sum_of_shifted(shifted, {axis});
}

Value recognise_softmax_log(Value sums) {
  const Value total = without_casts(sums);
  const auto* reduction = total.node().as<op::Reduce>();
  if (!reduction || reduction->kind != ReduceKind::kSum) return {};
  const Value powers = without_casts(total.operand(0));
  if (!powers.node().is(ScalarOp::kExp)) return {};
  const Value difference = without_casts(powers.operand(0));
  if (!difference.node().is(ScalarOp::kSub)) return {};
  // Nodes are interned, so building the maximum again gives the existing node, if there is one.
  const Value x = difference.operand(0);
  const Value shift = difference.operand(1);
  const Value greatest = shift.node().is<op::View>() ? shift.operand(0) : shift;
  if (without_casts(greatest).id() != amax(x, reduction->axes).id() ||
      broadcast_to(greatest, x.shape()).id() != shift.id())
    return {};
  // A maximum that was rounded further than x is no longer one of its elements.
  for (Value at = greatest; at.node().is(ScalarOp::kCast); at = at.operand(0)) {
    if (at.dtype() != x.dtype() && !(x.node().is(ScalarOp::kCast) && at.dtype() == x.operand(0).dtype())) return {};
  }
  return cast(log_sum_of_shifted(powers.operand(0), reduction->axes), sums.dtype());
}

Entries reduction_entries() {
  using enum IntegerMode;
  return {
      reduction("ReduceSum", kExact, sum),
      reduction("ReduceProd", kExact, product),
      reduction("ReduceMax", kInRange, amax),
      reduction("ReduceMin", kInRange, amin),
      reduction("ReduceMean", kInRange, exact_mean),
      reduction("ReduceL1", kExact, [](Value x, const Axes& axes) { return sum(abs(x), axes); }),
      reduction("ReduceSumSquare", kExact, [](Value x, const Axes& axes) { return sum(x * x, axes); }),
      reduction("ReduceL2", kReal, [](Value x, const Axes& axes) { return sqrt(sum(x * x, axes)); }),
      reduction("ReduceLogSum", kReal, [](Value x, const Axes& axes) { return log(sum(x, axes)); }),
      reduction("ReduceLogSumExp", kReal, log_sum_exp),
      {"ArgMax", kWide, [](Call& c) { return arg_extreme_of(c, ReduceKind::kMax); }},
      {"ArgMin", kWide, [](Call& c) { return arg_extreme_of(c, ReduceKind::kMin); }},
      {"CumSum", kWide, [](Call& c) { return cumulative(c, ReduceKind::kSum); }},
      {"CumProd", kWide, [](Call& c) { return cumulative(c, ReduceKind::kProd); }},
      {"LogCumSumExp", kWide, log_cumulative_sum},
      along_rows("Softmax", softmax),
      along_rows("LogSoftmax", precise_log_softmax),
      along_rows("Hardmax",
                 [](Value x, int axis) {
                   return cast(equal(positions(x, axis), arg_extreme(ReduceKind::kMax, x, axis)), x.dtype());
                 }),
      {"Det", kWide, determinant},
  };
}

}  // namespace fusee::onnx
