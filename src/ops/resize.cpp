#include "ops/resize.h"

#include "ops/indexing.h"
#include "ops/sampling.h"

namespace fusee::ops {
namespace {

Value at_most_last(Value index, Value x, int axis) { return minimum(index, size_value(x.builder(), x.size(axis) - 1)); }

}  // namespace

Value resize_linear(Value x, int axis, const SamplePoints& points, const Dim& reach) {
  const Value next = at_most_last(points.index + size_value(x.builder(), reach), x, axis);
  const Value weight = along(points.fraction, axis, x.rank());
  return take(x, axis, points.index) * (1 - weight) + take(x, axis, next) * weight;
}

Value resize_cubic(Value x, int axis, const SamplePoints& points) {
  constexpr double kA = -0.75;
  const Value t = points.fraction;
  const auto term = [&](int offset, Value weight) {
    const Value index = at_most_last(maximum(points.index + offset, 0), x, axis);
    return take(x, axis, index) * along(weight, axis, x.rank());
  };
  return term(-1, far_cubic(t + 1, kA)) + term(0, near_cubic(t, kA)) + term(1, near_cubic(1 - t, kA)) +
         term(2, far_cubic(1 - t + 1, kA));
}

}  // namespace fusee::ops
