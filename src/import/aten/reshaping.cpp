// Ops that PyTorch composes from views and copies. Most appear only in graphs that were saved before dispatch.
#include <algorithm>

#include "import/aten/sizes.h"
#include "import/aten/table.h"
#include "ops/indexing.h"
#include "support/error.h"

namespace fusee::aten {
namespace {

Value viewed(const Call& c, const Shape& shape) { return forward(c, "view", {c.argument(0), list_of(shape)})[0]; }

Value view_as(const Call& c) { return viewed(c, c.tensor(1).shape()); }

Value flatten(const Call& c) {
  Shape shape = with_an_axis(c.tensor(0)).shape();
  const int first = c.axis("start_dim", c.tensor(0).rank());
  const int last = c.axis("end_dim", c.tensor(0).rank());
  require(first <= last, "the first axis comes after the last");
  shape[last] = numel(std::span(shape).subspan(first, last - first + 1));
  shape.erase(shape.begin() + first, shape.begin() + last);
  return reshape(c.tensor(0), shape);
}

Value unflatten(const Call& c) {
  Shape shape = with_an_axis(c.tensor(0)).shape();
  const int axis = c.axis("dim", c.tensor(0).rank());
  Shape sizes = c.sizes("sizes");
  if (const auto unknown = std::ranges::find(sizes, Dim(-1)); unknown != sizes.end())
    *unknown = c.result_size(axis + static_cast<int>(unknown - sizes.begin()), floor_div(shape[axis], -numel(sizes)));
  shape.insert(shape.erase(shape.begin() + axis), sizes.begin(), sizes.end());
  return viewed(c, shape);
}

Value move_axes(const Call& c) {
  const Value x = c.tensor(0);
  const ops::Axes from = c.axes("source", x.rank());
  const ops::Axes to = c.axes("destination", x.rank());
  require(from.size() == to.size(), "{} axes cannot move to {} places", from.size(), to.size());
  if (x.rank() == 0) return x;
  ops::Axes order(x.rank(), -1);
  for (size_t i = 0; i < from.size(); ++i) order[to[i]] = from[i];
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (std::ranges::count(from, axis) == 0) *std::ranges::find(order, -1) = axis;
  }
  return permute(x, order);
}

Value reverse_axes(const Call& c) {
  ops::Axes order = ops::axis_range(0, c.tensor(0).rank());
  std::ranges::reverse(order);
  return permute(c.tensor(0), order);
}

Value transpose_matrices(const Call& c) {
  const Value x = c.tensor(0);
  return x.rank() == 0 ? x : transpose(x, x.rank() - 2, x.rank() - 1);
}

Values broadcast_all(const Call& c) {
  Values values = c.tensors(0);
  const Shape shape = align_together(values);
  for (Value& value : values) value = broadcast_to(value, shape);
  return values;
}

Values mesh_grid(const Call& c) {
  Values values = c.tensors(0);
  const int rank = static_cast<int>(values.size());
  const bool swapped = c.text("indexing") == "xy" && rank > 1;
  for (int i = 0; i < rank; ++i) values[i] = ops::along(values[i], swapped && i < 2 ? 1 - i : i, rank);
  return forward(c, "broadcast_tensors", {list_of(values)});
}

Value tile(const Call& c) {
  std::vector<Dim> repeats = c.sizes("dims");
  while (std::ssize(repeats) < c.tensor(0).rank()) repeats.insert(repeats.begin(), 1);
  return ops::tile(c.tensor(0), repeats);
}

Value repeat_each(const Call& c) {
  const Value x = c.has("dim") ? with_an_axis(c.tensor(0)) : as_vector(c.tensor(0));
  return ops::repeat_each(x, c.has("dim") ? c.axis("dim", x.rank()) : 0, c.size("repeats"));
}

/// Splits the last three axes into `parts`, puts those in `order`, and joins them into `joined`.
Value regroup_image(Value x, const Shape& parts, const ops::Axes& order, const Shape& joined) {
  const int leading = x.rank() - 3;
  const auto shaped = [&](const Shape& last) {
    Shape shape(x.shape().begin(), x.shape().begin() + leading);
    shape.insert(shape.end(), last.begin(), last.end());
    return shape;
  };
  require_same_size(x.builder(), x.type().numel(), numel(shaped(parts)));
  ops::Axes axes = ops::axis_range(0, leading);
  for (const int axis : order) axes.push_back(leading + axis);
  return reshape(permute(reshape(x, shaped(parts)), axes), shaped(joined));
}

Value image(const Call& c) {
  require(c.tensor(0).rank() >= 3, "a tensor of rank {} is no image", c.tensor(0).rank());
  return c.tensor(0);
}

Value pixel_shuffle(const Call& c) {
  const Value x = image(c);
  const Dim r = c.size(1);
  const Dim channels = floor_div(x.size(-3), r * r);
  return regroup_image(x, {channels, r, r, x.size(-2), x.size(-1)}, {0, 3, 1, 4, 2},
                       {channels, x.size(-2) * r, x.size(-1) * r});
}

Value pixel_unshuffle(const Call& c) {
  const Value x = image(c);
  const Dim r = c.size(1);
  const Dim height = floor_div(x.size(-2), r);
  const Dim width = floor_div(x.size(-1), r);
  return regroup_image(x, {x.size(-3), height, r, width, r}, {0, 2, 4, 1, 3}, {x.size(-3) * r * r, height, width});
}

/// Each window of an image as a column.
Value image_to_columns(const Call& c) {
  Value x = image(c);
  const int rank = x.rank();
  const std::vector<int64_t> sizes = c.integers("kernel_size", 2);
  const std::vector<int64_t> padding = c.integers("padding", 2);
  std::vector<Dim> amounts(rank - 2);
  amounts.insert(amounts.end(), padding.begin(), padding.end());
  x = pad(x, amounts, amounts, constant(c.builder(), x.dtype(), 0));
  for (int i = 0; i < 2; ++i) {
    const Dim dilation = c.integers("dilation", 2)[i];
    x = ops::unfold(x, rank - 2 + i, (Dim(sizes[i]) - 1) * dilation + 1, c.integers("stride", 2)[i]);
    x = slice(x, rank + i, 0, sizes[i], dilation);
  }
  Shape shape(x.shape().begin(), x.shape().begin() + rank - 3);
  shape.insert(shape.end(), {x.size(-5) * x.size(-2) * x.size(-1), x.size(-4) * x.size(-3)});
  return reshape(ops::move_axes(x, rank, rank - 2, 2), shape);
}

constexpr Sharing kView = Sharing::kAlways;
constexpr Sharing kReshape = Sharing::kIfStridesAllow;

constexpr Entry kEntries[] = {
    {"view_as", "self, other", view_as, kView},
    {"reshape_as", "self, other", view_as, kReshape},
    {"flatten.using_ints", "self, start_dim=0, end_dim=-1", flatten, kReshape},
    {"ravel", "self", [](const Call& c) { return viewed(c, {c.tensor(0).type().numel()}); }, kReshape},
    {"unflatten.int", "self, dim, sizes", unflatten, kView},
    {"expand_as", "self, other", [](const Call& c) { return expand(c.tensor(0), c.tensor(1).shape()); }, kView},
    {"movedim.int, movedim.intlist, moveaxis.int, moveaxis.intlist", "self, source, destination", move_axes, kView},
    {"numpy_T, matrix_H", "self", reverse_axes, kView},
    {"mT, mH, adjoint", "self", transpose_matrices, kView},

    {"broadcast_tensors", "tensors", broadcast_all},
    {"meshgrid", "tensors", mesh_grid},
    {"meshgrid.indexing", "tensors, indexing", mesh_grid},
    {"tile", "self, dims", tile},
    {"repeat_interleave.self_int", "self, repeats, dim=None, output_size=None", repeat_each},
    {"pixel_shuffle", "self, upscale_factor", pixel_shuffle},
    {"pixel_unshuffle", "self, downscale_factor", pixel_unshuffle},
    {"im2col", "self, kernel_size, dilation, padding, stride", image_to_columns},
};

}  // namespace

std::span<const Entry> reshaping_entries() { return kEntries; }

}  // namespace fusee::aten
