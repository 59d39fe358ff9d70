#include "ops/norms.h"

#include <limits>

#include "ops/math.h"
#include "ops/reductions.h"
#include "support/error.h"

namespace fusee::ops {
namespace {

constexpr int kChannels = 1;

Value scale_and_shift(Value x, const Affine& affine) {
  if (affine.weight) x = x * affine.weight;
  return affine.bias ? x + affine.bias : x;
}

Affine per_channel(const Affine& affine, int rank) {
  return {along(affine.weight, kChannels, rank), along(affine.bias, kChannels, rank)};
}

void require_channels(Value x) { require(x.rank() > kChannels, "a tensor of rank {} has no channels", x.rank()); }

Normalized standardize(Value x, const Axes& axes, const Affine& affine, double epsilon) {
  const Value centre = mean(x, axes);
  const Value spread = variance(x, axes, 0);
  const Value inverse_deviation = rsqrt(spread + epsilon);
  return {scale_and_shift((x - centre) * inverse_deviation, affine), centre, spread, inverse_deviation};
}

}  // namespace

Value softmax(Value x, int axis) {
  const Value e = exp(x - amax(x, {axis}));
  return e * reciprocal(sum(e, {axis}));
}

Value safe_softmax(Value x, int axis) {
  return select(equal(amax(x, {axis}), -std::numeric_limits<double>::infinity()), 0, softmax(x, axis));
}

Value log_softmax(Value x, int axis) {
  const Value shifted = x - amax(x, {axis});
  return shifted - log(sum(exp(shifted), {axis}));
}

Normalized layer_norm(Value x, int first_axis, const Affine& affine, double epsilon) {
  return standardize(x, axis_range(first_axis, x.rank()), affine, epsilon);
}

Value standardize_gradient(Value gradient, Value standard, Value inverse_deviation, const Axes& axes) {
  return (gradient - mean(gradient, axes) - standard * mean(gradient * standard, axes)) * inverse_deviation;
}

Normalized group_norm(Value x, const Dim& groups, const Affine& affine, double epsilon) {
  require_channels(x);
  const Value grouped = split_axis(x, kChannels, groups, floor_div(x.size(kChannels), groups));
  Normalized norm = layer_norm(grouped, kChannels + 1, {}, epsilon);
  norm.result = scale_and_shift(reshape(norm.result, x.shape()), per_channel(affine, x.rank()));
  return norm;
}

Normalized batch_norm(Value x, const Affine& affine, double epsilon) {
  require_channels(x);
  Axes axes = axis_range(0, x.rank());
  axes.erase(axes.begin() + kChannels);
  return standardize(x, axes, per_channel(affine, x.rank()), epsilon);
}

Value batch_norm(Value x, Value mean, Value variance, const Affine& affine, double epsilon) {
  require_channels(x);
  const Value scale = scale_and_shift(rsqrt(variance + epsilon), {affine.weight});
  const Value shift = affine.bias ? affine.bias - mean * scale : 0 - mean * scale;
  return scale_and_shift(x, per_channel({scale, shift}, x.rank()));
}

}  // namespace fusee::ops
