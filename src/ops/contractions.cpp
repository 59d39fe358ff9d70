#include "ops/contractions.h"

#include <algorithm>

#include "ops/indexing.h"
#include "ops/pooling.h"
#include "ops/reductions.h"
#include "ops/views.h"
#include "support/error.h"

namespace fusee::ops {
namespace {

/// Packs element i of the axis's first half and element i of its second half into one i32. Pairing adjacent elements
/// would need strided loads.
Value in_pairs(Value x, int axis) {
  const Dim half = ceil_div(x.size(axis), 2);
  const Value high = pad_with_zeros(slice(x, axis, half, x.size(axis) - half), axis, 0, 2 * half - x.size(axis));
  return (slice(x, axis, 0, half) & 0xffff) | elementwise(ScalarOp::kShl, high, 16);
}

/// Convolves operands that have their channels first. The result has its channels last.
Value convolved(Value x, Value weight, op::Conv conv) {
  require(x.rank() == std::ssize(conv.window) + 2 && weight.rank() == x.rank(),
          "ranks {} and {} do not fit a {}-d window", x.rank(), weight.rank(), conv.window.size());
  Axes weight_order = axis_range(2, x.rank());
  weight_order.insert(weight_order.end(), {1, 0});
  return x.builder().add(std::move(conv), {move_axes(x, 1, x.rank() - 1), permute(weight, weight_order)});
}

}  // namespace

Value matmul(Value a, Value b) {
  if (is_float(a.dtype())) return a.builder().add(op::MatMul{}, {a, b});
  const int inner = a.rank() - 1;
  return squeeze(sum(unsqueeze(a, inner + 1) * unsqueeze(b, inner - 1), {inner}), {inner});
}

Value short_matmul(Value a, Value b) {
  return a.builder().add(op::MatMul{.pairs = true}, {in_pairs(a, a.rank() - 1), in_pairs(b, b.rank() - 2)});
}

Value convolution(Value x, Value weight, Value bias, std::vector<op::WindowAxis> window, int64_t groups) {
  const Value y = convolved(x, weight, {std::move(window), groups});
  return move_axes(bias ? y + bias : y, y.rank() - 1, 1);
}

Value convolution_weight_gradient(Value x, Value gradient, const std::vector<op::WindowAxis>& window, int64_t groups) {
  const int count = x.rank() - 2;
  const Pooling pooling{window, {gradient.shape().begin() + 2, gradient.shape().end()}};
  // A product reads overlapping windows in place, a vector of channels at a time.
  const bool overlaps = std::ranges::any_of(window, [](const op::WindowAxis& axis) { return axis.size > axis.stride; });
  Value padded = padded_for_windows(x, pooling, 0);
  if (overlaps) padded = move_axes(stored(move_axes(padded, 1, count + 1)), count + 1, 1);
  const Value patches = windows_in_padded(padded, pooling);
  const Shape taps(patches.shape().end() - count, patches.shape().end());
  const Dim inputs = floor_div(x.size(1), groups);
  const Dim outputs = floor_div(gradient.size(1), groups);
  Shape shape{gradient.size(1)};
  shape.insert(shape.end(), taps.begin(), taps.end());
  shape.push_back(inputs);
  if (inputs == 1 && outputs == 1) {
    while (gradient.rank() < patches.rank()) gradient = unsqueeze(gradient, gradient.rank());
    Axes summed = axis_range(1, 2 + count);
    summed[0] = 0;
    return move_axes(reshape(sum(patches * gradient, summed), shape), count + 1, 1);
  }
  // Reshapes to [groups, rows, columns], with the channels innermost in the columns.
  const auto as_rows = [&](Value y, const Dim& channels, const Dim& columns) {
    const Dim rows = x.size(0) * numel(std::span(gradient.shape()).subspan(2));
    y = split_axis(move_axes(y, 1, y.rank() - 1), y.rank() - 1, groups, channels);
    return reshape(move_axes(y, y.rank() - 2, 0), {groups, rows, columns});
  };
  const Value product =
      matmul(transpose(as_rows(gradient, outputs, outputs), 1, 2), as_rows(patches, inputs, numel(taps) * inputs));
  return move_axes(reshape(product, shape), count + 1, 1);
}

}  // namespace fusee::ops
