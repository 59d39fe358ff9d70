#include "ops/reductions.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "ops/math.h"

namespace fusee::ops {

Value count(Value x, const Axes& axes) {
  Dim elements = 1;
  for (const int axis : axes) elements *= x.size(axis);
  return size_as(x.builder(), elements, x.dtype());
}

Value sum(Value x, const Axes& axes) { return reduce(ReduceKind::kSum, x, axes); }
Value product(Value x, const Axes& axes) { return reduce(ReduceKind::kProd, x, axes); }
Value amax(Value x, const Axes& axes) { return reduce(ReduceKind::kMax, x, axes); }
Value amin(Value x, const Axes& axes) { return reduce(ReduceKind::kMin, x, axes); }
Value mean(Value x, const Axes& axes) { return sum(x, axes) / count(x, axes); }

Value variance(Value x, const Axes& axes, double correction, Value centre) {
  const Value deviation = x - (centre ? centre : mean(x, axes));
  const Value divisor = correction == 0 ? count(x, axes) : maximum(count(x, axes) - correction, 0);
  return sum(deviation * deviation, axes) / divisor;
}

Value vector_norm(Value x, const Axes& axes, double order) {
  if (order == 0) return sum(cast(not_equal(x, 0), x.dtype()), axes);
  if (std::ranges::all_of(axes, [&](int axis) { return x.size(axis) == 1; })) return abs(x);  // Cannot overflow.
  if (order == 2) return sqrt(sum(x * x, axes));
  if (std::isinf(order)) return order > 0 ? amax(abs(x), axes) : amin(abs(x), axes);
  return constant_power(sum(constant_power(abs(x), order), axes), 1 / order);
}

Value log_sum_exp(Value x, const Axes& axes) {
  const Value peak = amax(x, axes);
  const Value shift = select(is_inf(peak), 0, peak);
  return log(sum(exp(x - shift), axes)) + shift;
}

Value arg_extreme(ReduceKind kind, Value x, int axis) {
  Value found = equal(x, reduce(kind, x, {axis}));
  if (is_float(x.dtype())) found = found | is_nan(x);
  return amin(select(found, positions(x, axis), std::numeric_limits<int64_t>::max()), {axis});
}

}  // namespace fusee::ops
