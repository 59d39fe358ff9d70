#include "ops/views.h"

#include <algorithm>
#include <numeric>

#include "support/error.h"

namespace fusee::ops {
namespace {

/// Makes `axis` longer by broadcasting along a new axis at `position`, which is just before or just after it.
Value repeat_axis(Value x, int axis, int position, const Dim& repeats) {
  if (repeats == 1) return x;
  Shape split = x.shape();
  split.insert(split.begin() + position, repeats);
  Shape merged = x.shape();
  merged[axis] *= repeats;
  return reshape(broadcast_to(unsqueeze(x, position), split), merged);
}

}  // namespace

Axes axis_range(int first, int end) {
  Axes axes(std::max(end - first, 0));
  std::iota(axes.begin(), axes.end(), first);
  return axes;
}

Value unsqueeze(Value x, int axis) {
  Shape shape = x.shape();
  shape.insert(shape.begin() + axis, 1);
  return reshape(x, shape);
}

Value squeeze(Value x, const Axes& axes) {
  Shape shape;
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (std::ranges::count(axes, axis) == 0) shape.push_back(x.size(axis));
  }
  return reshape(x, shape);
}

Value merge_axes(Value x, int axis) {
  Shape shape = x.shape();
  shape[axis + 1] *= shape[axis];
  shape.erase(shape.begin() + axis);
  return reshape(x, shape);
}

Value move_axes(Value x, int from, int to, int count) {
  if (from == to) return x;
  Axes order = axis_range(0, x.rank());
  order.erase(order.begin() + from, order.begin() + from + count);
  const Axes moved = axis_range(from, from + count);
  order.insert(order.begin() + to, moved.begin(), moved.end());
  return permute(x, order);
}

Value along(Value vector, int axis, int rank) {
  if (!vector) return vector;
  Shape shape(rank, 1);
  shape.at(axis) = vector.type().numel();
  return reshape(vector, shape);
}

Value positions(Value x, int axis) { return along(iota(x.builder(), x.size(axis)), axis, x.rank()); }

Value flip(Value x, const Axes& axes) {
  for (const int axis : axes) x = slice(x, axis, x.size(axis) - 1, x.size(axis), -1);
  return x;
}

Value unfold(Value x, int axis, const Dim& size, const Dim& step) {
  op::View windows{x.shape(), dense_strides(x.shape())};
  const Dim stride = windows.strides[axis];
  windows.shape[axis] = floor_div(x.size(axis) - size, step) + 1;
  windows.strides[axis] = stride * step;
  windows.shape.push_back(size);
  windows.strides.push_back(stride);
  return view(x, windows);
}

Value diagonal(Value x, int rows, int columns, const Dim& offset) {
  require(rows != columns, "a diagonal needs two different axes");
  const std::vector<Dim> strides = dense_strides(x.shape());
  const Dim first_row = max(-offset, 0);
  const Dim first_column = max(offset, 0);
  op::View result{{}, {}, first_row * strides[rows] + first_column * strides[columns]};
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (axis == rows || axis == columns) continue;
    result.shape.push_back(x.size(axis));
    result.strides.push_back(strides[axis]);
  }
  result.shape.push_back(max(min(x.size(rows) - first_row, x.size(columns) - first_column), 0));
  result.strides.push_back(strides[rows] + strides[columns]);
  return view(x, result);
}

Value tile(Value x, const std::vector<Dim>& repeats) {
  require(std::ssize(repeats) >= x.rank(), "{} repeats are too few for rank {}", repeats.size(), x.rank());
  while (x.rank() < std::ssize(repeats)) x = unsqueeze(x, 0);
  for (int axis = x.rank(); axis-- > 0;) x = repeat_axis(x, axis, axis, repeats[axis]);
  return x;
}

Value repeat_each(Value x, int axis, const Dim& repeats) { return repeat_axis(x, axis, axis + 1, repeats); }

Value split_axis(Value x, int axis, const Dim& outer, const Dim& inner) {
  Shape shape = x.shape();
  shape[axis] = inner;
  shape.insert(shape.begin() + axis, outer);
  return reshape(x, shape);
}

}  // namespace fusee::ops
