#include "ops/resize.h"

#include <bit>

#include "ops/indexing.h"
#include "ops/math.h"
#include "ops/sampling.h"

namespace fusee::ops {
namespace {

/// For each output element, where it samples the input, whose cell j spans [j, j + 1).
Value source_positions(Value x, const Resize& resize) {
  Builder& builder = x.builder();
  const DType dtype = x.dtype() == DType::kF64 ? DType::kF64 : DType::kF32;
  const auto ratio = [&](const Dim& a, const Dim& b) {
    return size_as(builder, a, dtype) / size_as(builder, b, dtype);
  };
  const Value index = cast(iota(builder, resize.size), dtype);
  const Dim& size = x.size(resize.axis);
  if (resize.sampling == Sampling::kCorners) return index * ratio(size - 1, max(resize.size - 1, 1));
  const Value step = resize.factor ? constant(builder, dtype, 1 / *resize.factor) : ratio(size, resize.size);
  return (resize.sampling == Sampling::kCentres ? index + 0.5 : index) * step;
}

Value at_most_last(Value index, Value x, int axis) { return minimum(index, size_value(x.builder(), x.size(axis) - 1)); }

/// The factor, if it is a power of two. Only then are the rounded positions sure to be the exact ones.
std::optional<int64_t> exact_factor(Value x, const Resize& resize) {
  const std::optional<Dim> ratio = exact_div(resize.size, x.size(resize.axis));
  if (!ratio || !ratio->is_constant() || resize.sampling == Sampling::kCorners) return std::nullopt;
  const int64_t factor = ratio->constant();
  const bool agrees = !resize.factor || *resize.factor == static_cast<double>(factor);
  return agrees && std::has_single_bit(static_cast<uint64_t>(factor)) ? std::optional(factor) : std::nullopt;
}

}  // namespace

Value resize_nearest(Value x, const Resize& resize) {
  if (const std::optional<int64_t> factor = exact_factor(x, resize)) return repeat_each(x, resize.axis, *factor);
  return take(x, resize.axis, at_most_last(cast(source_positions(x, resize), DType::kI64), x, resize.axis));
}

Value resize_linear(Value x, const Resize& resize) {
  const int axis = resize.axis;
  Value position = source_positions(x, resize);
  if (resize.sampling == Sampling::kCentres) position = maximum(position - 0.5, 0);
  const Value left = at_most_last(cast(position, DType::kI64), x, axis);
  const Value right = at_most_last(left + 1, x, axis);
  const Value weight = along(minimum(position - cast(left, position.dtype()), 1), axis, x.rank());
  return take(x, axis, left) * (1 - weight) + take(x, axis, right) * weight;
}

Value resize_cubic(Value x, const Resize& resize) {
  constexpr double kA = -0.75;
  Value position = source_positions(x, resize);
  if (resize.sampling == Sampling::kCentres) position = position - 0.5;
  const Value left = at_most_last(cast(floor(position), DType::kI64), x, resize.axis);
  const Value t = minimum(position - cast(left, position.dtype()), 1);
  const auto term = [&](int offset, Value weight) {
    const Value index = at_most_last(maximum(left + offset, 0), x, resize.axis);
    return take(x, resize.axis, index) * along(weight, resize.axis, x.rank());
  };
  return term(-1, far_cubic(t + 1, kA)) + term(0, near_cubic(t, kA)) + term(1, near_cubic(1 - t, kA)) +
         term(2, far_cubic(1 - t + 1, kA));
}

}  // namespace fusee::ops
