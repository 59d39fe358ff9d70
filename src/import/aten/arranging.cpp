// Ops that PyTorch composes from joins, splits, flips and diagonals.
#include <algorithm>
#include <array>

#include "import/aten/composing.h"
#include "import/aten/promotion.h"
#include "import/aten/sizes.h"
#include "ops/indexing.h"
#include "ops/math.h"
#include "support/error.h"

namespace fusee::aten {
namespace {

/// As in NumPy: a vector becomes a row, and the third axis goes last.
Value with_rank(Value x, int rank) {
  while (x.rank() < rank) x = ops::unsqueeze(x, x.rank() == 2 ? 2 : 0);
  return x;
}

template <int kRank>
Value at_least(const Call& c) {
  return with_rank(c.tensor(0), kRank);
}

template <int kRank>
Values each_at_least(const Call& c) {
  Values values = c.tensors(0);
  for (Value& value : values) value = with_rank(value, kRank);
  return values;
}

Value stack_columns(const Call& c) {
  Values columns = c.tensors(0);
  for (Value& x : columns) x = x.rank() < 2 ? reshape(x, {x.type().numel(), 1}) : x;
  return forward(c, "cat", {list_of(columns), {Dim(1)}})[0];
}

/// hsplit takes the only axis of a vector.
template <int kAxis>
Values split_along(const Call& c) {
  const int axis = kAxis == 1 && c.tensor(0).rank() == 1 ? 0 : kAxis;
  return forward(c, c.is<Dim>(1) ? "tensor_split.sections" : "tensor_split.indices",
                 {c.argument(0), c.argument(1), {Dim(axis)}});
}

Value rotate(const Call& c) {
  const Value x = c.tensor(0);
  const ops::Axes axes = c.axes("dims", x.rank());
  require(x.rank() >= 2 && axes.size() == 2, "it takes two axes");
  const int64_t turns = c.integer("k") & 3;
  if (turns % 2 == 0) return turns == 0 ? x : ops::flip(x, axes);
  return transpose(ops::flip(x, {axes[turns == 1 ? 1 : 0]}), axes[0], axes[1]);
}

/// Moves the zero frequency to the middle of each axis, or back.
template <bool kInverse>
Value shift_spectrum(const Call& c) {
  Value x = c.tensor(0);
  for (const int axis : c.has("dim") ? c.axes("dim", x.rank()) : ops::axis_range(0, x.rank()))
    x = result_of(c, "roll", x, floor_div(x.size(axis) + (kInverse ? 1 : 0), 2), axis);
  return x;
}

/// Replaces the last axis by two, with its elements on a diagonal.
Value on_diagonal(Value x, const Dim& offset) {
  require(x.rank() > 0, "a tensor of rank 0 has no diagonal");
  const int last = x.rank() - 1;
  const Value rows = ops::pad_with_zeros(x, last, max(-offset, 0), max(offset, 0));
  const Value is_on =
      equal(ops::unsqueeze(iota(x.builder(), rows.size(last), offset), 1), iota(x.builder(), rows.size(last)));
  return select(is_on, ops::unsqueeze(rows, last + 1), 0);
}

Value embed_diagonal(const Call& c) {
  const Value x = on_diagonal(c.tensor(0), c.size("offset"));
  return result_of(c, "movedim.intlist", x, ops::Axes{-2, -1}, Shape{c.size("dim1"), c.size("dim2")});
}

Value to_or_from_diagonal(const Call& c) {
  const Value x = c.tensor(0);
  require(x.rank() == 1 || x.rank() == 2, "it takes a vector or a matrix");
  return x.rank() == 1 ? on_diagonal(x, c.size(1)) : forward(c, "diagonal", {c.argument(0), c.argument(1)})[0];
}

Value block_diagonal(const Call& c) {
  Values blocks = c.tensors(0);
  Dim width = 0;
  for (Value& block : blocks) {
    require(block.rank() <= 2, "a block has rank {}", block.rank());
    block = with_rank(block, 2);
    width += block.size(1);
  }
  Dim before = 0;
  for (Value& block : blocks) {
    const Dim own = block.size(1);
    block = ops::pad_with_zeros(block, 1, before, width - before - own);
    before += own;
  }
  return result_of(c, "cat", blocks);
}

Value cartesian_product(const Call& c) {
  if (c.tensors(0).size() == 1) return c.tensors(0)[0];
  Values columns = call(c, "meshgrid", {c.argument(0)});
  for (Value& column : columns) column = as_vector(column);
  return result_of(c, "stack", columns, 1);
}

/// Adds each column to its window of an image. This is the transpose of im2col.
Value columns_to_image(const Call& c) {
  const Value x = ops::widen(c.tensor(0));
  require(x.rank() == 2 || x.rank() == 3, "it takes a tensor of rank 2 or 3");
  const Shape sizes = c.sizes("output_size");
  require(sizes.size() == 2, "an image has two sizes");
  const std::vector<int64_t> window = c.integers("kernel_size", 2);
  const std::vector<int64_t> padding = c.integers("padding", 2);
  const Shape padded{sizes[0] + 2 * padding[0], sizes[1] + 2 * padding[1]};
  const Value pixels = reshape(iota(c.builder(), numel(padded)), {1, padded[0], padded[1]});
  const Value places = as_vector(
      result_of(c, "im2col", pixels, c.argument("kernel_size"), c.argument("dilation"), 0, c.argument("stride")));
  Shape shape(x.shape().begin(), x.shape().end() - 2);
  shape.push_back(c.result_size(x.rank() - 2, floor_div(x.size(-2), window[0] * window[1])));
  const int axis = x.rank() - 1;
  const auto with = [&](const Shape& last) {
    Shape whole = shape;
    whole.insert(whole.end(), last.begin(), last.end());
    return whole;
  };
  require_same_size(c.builder(), x.type().numel(), numel(with(places.shape())));
  const Value sums = ops::put_slices(broadcast_to(constant(c.builder(), x.dtype(), 0), with({numel(padded)})), axis,
                                     places, reshape(x, with(places.shape())),
                                     x.dtype() == DType::kBool ? ReduceKind::kMax : ReduceKind::kSum);
  const Value image =
      slice(slice(reshape(sums, with(padded)), axis, padding[0], sizes[0]), axis + 1, padding[1], sizes[1]);
  return cast(image, c.tensor(0).dtype());
}

/// For each pixel, its coordinates from -1 to 1 under an affine map. The last axis of the image is coordinate 0.
Value affine_grid(const Call& c) {
  const Value theta = float_tensor(c, 0);
  const Shape sizes = c.sizes("size");
  const int axes = static_cast<int>(sizes.size()) - 2;
  require((axes == 2 || axes == 3) && theta.rank() == 3, "it takes a batch of maps of 2 or 3 dimensions");
  Shape shape(axes + 2, 1);
  shape.front() = theta.size(0);
  shape.back() = axes;
  const auto column = [&](int i) {
    return reshape(slice(conform(theta, {theta.size(0), axes, axes + 1}), 2, i, 1), shape);
  };
  Value grid;
  for (int i = 0; i < axes; ++i) {
    const Dim& size = sizes[axes + 1 - i];
    const Value count = ops::size_as(c.builder(), size, theta.dtype());
    Value steps = result_of(c, "linspace", -1, 1, size, theta.dtype());
    steps = c.flag("align_corners") ? select(count > 1, steps, 0) : steps * (count - 1) / count;
    const Value term = ops::along(steps, axes - i, axes + 2) * column(i);
    grid = grid ? grid + term : term;
  }
  return cast(grid + column(axes), c.tensor(0).dtype());
}

constexpr Sharing kView = Sharing::kAlways;

Value pad_sequences(const Call& c) {
  Values rows = c.tensors("sequences");
  require(!rows.empty() && std::ranges::all_of(rows, &Value::rank), "it needs sequences with an axis each");
  const std::string_view side = c.text("padding_side");
  require(side == "left" || side == "right", "the side cannot be '{}'", side);
  Dim longest = 0;
  for (const Value& row : rows) longest = max(longest, row.size(0));
  for (Value& row : rows) {
    std::array amounts{Shape(row.rank()), Shape(row.rank())};
    amounts[side == "left" ? 0 : 1][0] = longest - row.size(0);
    row = ops::pad_constant(cast(row, rows[0].dtype()), amounts[0], amounts[1],
                            c.operand("padding_value", rows[0].dtype()));
  }
  return result_of(c, "stack", rows, c.flag("batch_first") ? 0 : 1);
}

constexpr Entry kEntries[] = {
    {"atleast_1d", "self", at_least<1>, kView},
    {"atleast_2d", "self", at_least<2>, kView},
    {"atleast_3d", "self", at_least<3>, kView},
    {"atleast_1d.Sequence", "tensors", each_at_least<1>},
    {"atleast_2d.Sequence", "tensors", each_at_least<2>},
    {"atleast_3d.Sequence", "tensors", each_at_least<3>},
    {"dstack", "tensors", [](const Call& c) { return forward(c, "cat", {list_of(each_at_least<3>(c)), {Dim(2)}}); }},
    {"pad_sequence", "sequences, batch_first=False, padding_value=0, padding_side=right", pad_sequences},
    {"column_stack", "tensors", stack_columns},
    {"vsplit.int", "self, sections", split_along<0>, kView},
    {"hsplit.int", "self, sections", split_along<1>, kView},
    {"dsplit.int", "self, sections", split_along<2>, kView},
    {"vsplit.array", "self, indices", split_along<0>, kView},
    {"hsplit.array", "self, indices", split_along<1>, kView},
    {"dsplit.array", "self, indices", split_along<2>, kView},

    {"flipud", "self", [](const Call& c) { return result_of(c, "flip", c.tensor(0), 0); }},
    {"fliplr", "self", [](const Call& c) { return result_of(c, "flip", c.tensor(0), 1); }},
    {"rot90", "self, k=1, dims=[0,1]", rotate},
    {"fft_fftshift", "self, dim=None", shift_spectrum<false>},
    {"fft_ifftshift", "self, dim=None", shift_spectrum<true>},

    {"diag", "self, diagonal=0", to_or_from_diagonal},
    {"diag_embed", "self, offset=0, dim1=-2, dim2=-1", embed_diagonal},
    {"diagflat", "self, offset=0", [](const Call& c) { return on_diagonal(as_vector(c.tensor(0)), c.size(1)); }},
    {"linalg_diagonal", "A, offset=0, dim1=-2, dim2=-1",
     [](const Call& c) { return forward(c, "diagonal", {c.argument(0), c.argument(1), c.argument(2), c.argument(3)}); },
     kView},
    {"block_diag", "tensors", block_diagonal},
    {"cartesian_prod", "tensors", cartesian_product},

    {"col2im", "self, output_size, kernel_size, dilation, padding, stride", columns_to_image},
    {"affine_grid_generator", "theta, size, align_corners", affine_grid},
};

}  // namespace

std::span<const Entry> arranging_entries() { return kEntries; }

}  // namespace fusee::aten
