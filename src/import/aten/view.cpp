// Views, slices and splits, and the ops that replace a slice.
#include <algorithm>
#include <limits>

#include "import/aten/sizes.h"
#include "import/aten/table.h"
#include "ops/indexing.h"
#include "support/error.h"

namespace fusee::aten {
namespace {

/// The axis given at `key`, for an op that refuses tensors of rank 0.
int real_axis(const Call& c, Key key) {
  require(c.tensor(0).rank() > 0, "a tensor of rank 0 has no axes");
  return c.axis(key, c.tensor(0).rank());
}

Value view_as_shape(const Call& c) {
  const Value x = c.tensor(0);
  Shape shape = c.sizes(1);
  if (const auto unknown = std::ranges::find(shape, Dim(-1)); unknown != shape.end()) {
    *unknown = 1;
    require(numel(shape) != 0, "a size of -1 is ambiguous beside one of 0");
    *unknown = c.result_size(static_cast<int>(unknown - shape.begin()), floor_div(x.type().numel(), numel(shape)));
  }
  require_same_size(c.builder(), x.type().numel(), numel(shape));
  return reshape(x, shape);
}

Value expand_to_shape(const Call& c) {
  const Value x = c.tensor(0);
  Shape shape = c.sizes("size");
  require(std::ssize(shape) >= x.rank(), "{} sizes are too few for rank {}", shape.size(), x.rank());
  for (int back = 1; back <= x.rank(); ++back) {
    if (shape.end()[-back] == -1) shape.end()[-back] = x.size(-back);
  }
  return expand(x, shape);
}

Value transpose_matrix(const Call& c) {
  const Value x = c.tensor(0);
  require(x.rank() <= 2, "it takes at most two axes, not {}", x.rank());
  return x.rank() == 2 ? transpose(x, 0, 1) : x;
}

Value swap_axes(const Call& c) {
  const Value x = c.tensor(0);
  const int a = c.axis(1, x.rank());
  const int b = c.axis(2, x.rank());
  return a == b ? x : transpose(x, a, b);
}

Value squeeze(const Call& c) {
  const Value x = c.tensor(0);
  ops::Axes axes = c.has("dim") ? c.axes("dim", x.rank()) : ops::axis_range(0, x.rank());
  std::erase_if(axes, [&](int axis) { return axis >= x.rank() || x.size(axis) != 1; });
  return ops::squeeze(x, axes);
}

Value flip(const Call& c) {
  const Value x = c.tensor(0);
  const ops::Axes axes = c.axes("dims", x.rank());
  return x.rank() == 0 ? x : ops::flip(x, axes);
}

Value unfold(const Call& c) {
  const Value x = c.tensor(0);
  const int axis = c.axis("dimension", x.rank());
  require(c.integer("step") > 0, "the step is not positive");
  if (x.rank() == 0) return slice(reshape(x, {1}), 0, 0, c.size("size"));
  require(!provably_le(x.size(axis) + 1, c.size("size")), "the window is longer than the axis");
  return ops::unfold(x, axis, c.size("size"), c.size("step"));
}

Value diagonal(const Call& c) {
  return ops::diagonal(c.tensor(0), real_axis(c, "dim1"), real_axis(c, "dim2"), c.size("offset"));
}

struct Range {
  int axis;
  Dim start;
  Dim size;
  Dim step;
};

/// Python's slice, given by `dim`, `start`, `end` and `step`.
Range slice_range(const Call& c) {
  const int axis = real_axis(c, "dim");
  const Dim& length = c.tensor(0).size(axis);
  const Dim step = c.size("step");
  require(!provably_le(step, 0), "the step is not positive");
  const auto bound = [&](Key key, const Dim& otherwise) {
    // No tensor is this long, and arithmetic on such bounds would overflow.
    constexpr int64_t kFar = std::numeric_limits<int64_t>::max() / 4;
    if (!c.has(key)) return otherwise;
    const Dim index = c.size(key);
    if (index.is_constant() && index.constant() > kFar) return length;
    if (index.is_constant() && index.constant() < -kFar) return Dim(0);
    return max(wrap_index(index, length), 0);
  };
  // A start past the end is harmless, since the slice is then empty.
  const Dim start = bound("start", 0);
  return {axis, start, max(floor_div(min(bound("end", length), length) - start - 1, step) + 1, 0), step};
}

Value slice_axis(const Call& c) {
  const Range range = slice_range(c);
  return slice(c.tensor(0), range.axis, range.start, c.result_size(range.axis, range.size), range.step);
}

Value narrow(const Call& c) {
  const int axis = real_axis(c, "dim");
  return slice(c.tensor(0), axis, wrap_index(c.size("start"), c.tensor(0).size(axis)), c.size("length"));
}

/// The one element given by `dim` and `index`.
Range select_range(const Call& c) {
  const int axis = real_axis(c, "dim");
  const Dim& length = c.tensor(0).size(axis);
  const Dim index = wrap_index(c.size("index"), length);
  require(!provably_le(length, index) && !provably_le(index, -1), "the index {} is out of range",
          to_string(c.size("index")));
  return {axis, index, 1, 1};
}

Value element(Value x, int axis, const Dim& index) { return ops::squeeze(slice(x, axis, index, 1), {axis}); }

Value select_element(const Call& c) {
  const Range range = select_range(c);
  return element(c.tensor(0), range.axis, range.start);
}

Value replace(Value x, Value part, const Range& range) {
  Shape shape = x.shape();
  require(part.rank() == x.rank(), "the source has rank {}, not {}", part.rank(), x.rank());
  require_same_size(x.builder(), range.size, part.size(range.axis));
  shape[range.axis] = part.size(range.axis);
  return ops::replace_slice(x, conform(cast(part, x.dtype()), shape), range.axis, range.start, range.step);
}

Value select_scatter(const Call& c) {
  const Range range = select_range(c);
  require(range.axis <= c.tensor("src").rank(), "the source has too few axes");
  return replace(c.tensor(0), ops::unsqueeze(c.tensor("src"), range.axis), range);
}

Value diagonal_scatter(const Call& c) {
  const Value x = c.tensor(0);
  const Value all = reshape(iota(c.builder(), x.type().numel()), x.shape());
  const Value places = ops::diagonal(all, real_axis(c, "dim1"), real_axis(c, "dim2"), c.size("offset"));
  const Value part = conform(cast(c.tensor("src"), x.dtype()), places.shape());
  return reshape(ops::put_slices(as_vector(x), 0, places, part, std::nullopt), x.shape());
}

Values split_into(Value x, int axis, const std::vector<Dim>& sizes) {
  Values pieces;
  Dim start = 0;
  for (const Dim& size : sizes) {
    pieces.push_back(slice(x, axis, start, size));
    start += size;
  }
  require_same_size(x.builder(), start, x.size(axis));
  return pieces;
}

/// The number of results, which PyTorch has guarded if it depends on a symbol.
int64_t piece_count(const Call& c, const Dim& count) {
  constexpr int64_t kMostPieces = 1 << 20;
  if (!count.is_constant()) require_same_size(c.builder(), count, static_cast<int64_t>(c.result_count()));
  const int64_t pieces = count.is_constant() ? count.constant() : static_cast<int64_t>(c.result_count());
  require(pieces >= 0 && pieces <= kMostPieces, "it gives {} results, and the limit is {}", pieces, kMostPieces);
  return pieces;
}

Values split_by(const Call& c, const Dim& size, const Dim& pieces) {
  const int axis = real_axis(c, "dim");
  const int64_t count = piece_count(c, max(pieces, 1));
  require(count > 0, "it gives no results");
  std::vector<Dim> sizes(count, size);
  sizes.back() = c.result_size(axis, c.tensor(0).size(axis) - size * (count - 1), count - 1);
  return split_into(c.tensor(0), axis, sizes);
}

Values split(const Call& c) {
  return split_by(c, c.size(1), ceil_div(c.tensor(0).size(real_axis(c, "dim")), c.size(1)));
}

Values split_with_sizes(const Call& c) { return split_into(c.tensor(0), real_axis(c, "dim"), c.sizes(1)); }

Values chunk(const Call& c) {
  const Dim& length = c.tensor(0).size(real_axis(c, "dim"));
  require(c.integer("chunks") > 0, "the number of chunks is not positive");
  const Dim size = ceil_div(length, c.size("chunks"));
  return split_by(c, size, length == 0 ? c.size("chunks") : ceil_div(length, size));
}

/// If the axis does not divide evenly, the first pieces are longer by one.
Values split_evenly(const Call& c) {
  const int axis = real_axis(c, "dim");
  std::vector<Dim> sizes(piece_count(c, c.size("sections")));
  for (int64_t i = 0; i < std::ssize(sizes); ++i) sizes[i] = ceil_div(c.tensor(0).size(axis) - i, std::ssize(sizes));
  return split_into(c.tensor(0), axis, sizes);
}

Values split_at(const Call& c) {
  Argument::List bounds(1);
  for (const Dim& index : c.sizes("indices")) bounds.emplace_back().value = index;
  bounds.emplace_back();
  Values pieces;
  for (size_t i = 1; i < bounds.size(); ++i)
    pieces.push_back(call(c, "slice.Tensor", {c.argument(0), c.argument("dim"), bounds[i - 1], bounds[i]})[0]);
  return pieces;
}

Values unbind(const Call& c) {
  const int axis = real_axis(c, "dim");
  Values pieces(piece_count(c, c.tensor(0).size(axis)));
  for (int64_t i = 0; i < std::ssize(pieces); ++i) pieces[i] = element(c.tensor(0), axis, i);
  return pieces;
}

constexpr Sharing kView = Sharing::kAlways;

Value same(const Call& c) { return c.tensor(0); }

constexpr Entry kEntries[] = {
    {"alias, detach, lift_fresh, positive, resolve_conj, resolve_neg, real, conj, conj_physical", "self", same, kView},
    {"lift_fresh_copy, alias_copy", "self", same},
    {"view, _unsafe_view", "self, size", view_as_shape, kView},
    {"reshape", "self, shape", view_as_shape, Sharing::kIfStridesAllow},
    {"expand", "self, size, implicit=False", expand_to_shape, kView},
    {"broadcast_to", "self, size", expand_to_shape, kView},
    {"repeat", "self, repeats", [](const Call& c) { return ops::tile(c.tensor(0), c.sizes(1)); }},
    {"t", "self", transpose_matrix, kView},
    {"transpose.int, swapdims", "self, dim0, dim1", swap_axes, kView},
    {"swapaxes", "self, axis0, axis1", swap_axes, kView},
    {"permute", "self, dims", [](const Call& c) { return permute(c.tensor(0), c.axes(1, c.tensor(0).rank())); }, kView},
    {"squeeze", "self", squeeze, kView},
    {"squeeze.dim, squeeze.dims", "self, dim", squeeze, kView},
    {"unsqueeze", "self, dim",
     [](const Call& c) { return ops::unsqueeze(c.tensor(0), c.axis(1, c.tensor(0).rank() + 1)); }, kView},
    {"flip", "self, dims", flip},
    {"unfold", "self, dimension, size, step", unfold, kView},
    {"diagonal", "self, offset=0, dim1=0, dim2=1", diagonal, kView},

    {"slice.Tensor", "self, dim=0, start=None, end=None, step=1", slice_axis, kView},
    {"narrow", "self, dim, start, length", narrow, kView},
    {"select.int", "self, dim, index", select_element, kView},
    {"slice_scatter", "self, src, dim=0, start=None, end=None, step=1",
     [](const Call& c) { return replace(c.tensor(0), c.tensor("src"), slice_range(c)); }},
    {"select_scatter", "self, src, dim, index", select_scatter},
    {"diagonal_scatter", "self, src, offset=0, dim1=0, dim2=1", diagonal_scatter},
    {"split.Tensor, unsafe_split.Tensor", "self, split_size, dim=0", split, kView},
    {"split_with_sizes, unsafe_split_with_sizes", "self, split_sizes, dim=0", split_with_sizes, kView},
    {"split.sizes", "self, split_size, dim=0", split_with_sizes, kView},
    {"chunk, unsafe_chunk", "self, chunks, dim=0", chunk, kView},
    {"tensor_split.sections", "self, sections, dim=0", split_evenly, kView},
    {"tensor_split.indices", "self, indices, dim=0", split_at, kView},
    {"unbind.int", "self, dim=0", unbind, kView},

    {"view_copy", "self, size", view_as_shape},
    {"expand_copy", "self, size, implicit=False", expand_to_shape},
    {"squeeze_copy", "self", squeeze},
    {"squeeze_copy.dim, squeeze_copy.dims", "self, dim", squeeze},
    {"t_copy", "self", transpose_matrix},
    {"transpose_copy.int", "self, dim0, dim1", swap_axes},
    {"permute_copy", "self, dims", [](const Call& c) { return forward(c, "permute", {c.argument(0), c.argument(1)}); }},
    {"unsqueeze_copy", "self, dim",
     [](const Call& c) { return forward(c, "unsqueeze", {c.argument(0), c.argument(1)}); }},
    {"unfold_copy", "self, dimension, size, step", unfold},
    {"diagonal_copy", "self, offset=0, dim1=0, dim2=1", diagonal},
    {"narrow_copy", "self, dim, start, length", narrow},
    {"split_with_sizes_copy", "self, split_sizes, dim=0", split_with_sizes},
    {"unbind_copy.int", "self, dim=0", unbind},
};

}  // namespace

std::span<const Entry> view_entries() { return kEntries; }

}  // namespace fusee::aten
