// Ops that join, pad and index tensors.
#include "ops/indexing.h"

#include <algorithm>
#include <array>

#include "import/aten/advanced_index.h"
#include "import/aten/promotion.h"
#include "import/aten/sizes.h"
#include "import/aten/table.h"
#include "ops/math.h"
#include "support/error.h"

namespace fusee::aten {
namespace {

Values promoted_pieces(const Call& c) {
  Values pieces = c.tensors(0);
  DType dtype = DType::kBool;
  for (const Value& piece : pieces) dtype = promote(dtype, piece.dtype());
  for (Value& piece : pieces) piece = cast(piece, dtype);
  return pieces;
}

Value join(const Values& pieces, int axis) {
  Shape shape = pieces[0].shape();
  Values filled;
  for (const Value& piece : pieces) {
    require(piece.rank() == std::ssize(shape) && piece.rank() > 0, "the tensors differ in rank, or have no axes");
    shape[axis] = piece.size(axis);
    const Value conformed = conform(piece, shape);
    if (shape[axis] != 0) filled.push_back(conformed);
  }
  return filled.empty() ? pieces[0] : concat(filled, axis);
}

Value cat(const Call& c) {
  Values pieces = promoted_pieces(c);
  const Value first = pieces[0];
  // An empty vector may stand among tensors of any shape.
  std::erase_if(pieces, [](Value piece) { return piece.shape() == Shape{0}; });
  return pieces.empty() ? first : join(pieces, c.axis("dim", pieces[0].rank()));
}

Value stack(const Call& c) {
  Values pieces = promoted_pieces(c);
  const Shape shape = pieces[0].shape();
  const int axis = c.axis("dim", pieces[0].rank() + 1);
  for (Value& piece : pieces) piece = ops::unsqueeze(conform(piece, shape), axis);
  return join(pieces, axis);
}

Value roll(const Call& c) {
  const Value x = c.tensor(0);
  const std::vector<Dim> shifts = c.sizes("shifts");
  const size_t axes = c.sizes("dims").size();
  require(shifts.size() == std::max<size_t>(axes, 1), "there are {} shifts for {} axes", shifts.size(), axes);
  if (axes == 0) return reshape(ops::roll(as_vector(x), 0, shifts[0]), x.shape());
  require(x.rank() > 0, "a tensor of rank 0 has no axes");
  const ops::Axes rolled_axes = c.axes("dims", x.rank());
  Value rolled = x;
  for (size_t i = 0; i < axes; ++i) rolled = ops::roll(rolled, rolled_axes[i], shifts[i]);
  return rolled;
}

struct Padding {
  std::vector<Dim> before;
  std::vector<Dim> after;
};

/// PyTorch lists the amounts as (before, after) pairs, starting at the last axis.
Padding padding(const Call& c) {
  const int rank = c.tensor(0).rank();
  const std::vector<Dim> pairs = c.sizes(1);
  require(pairs.size() % 2 == 0 && std::ssize(pairs) / 2 <= rank, "{} amounts do not fit rank {}", pairs.size(), rank);
  Padding result{std::vector<Dim>(rank), std::vector<Dim>(rank)};
  for (size_t i = 0; i < pairs.size() / 2; ++i) {
    result.before[rank - 1 - i] = pairs[2 * i];
    result.after[rank - 1 - i] = pairs[2 * i + 1];
  }
  return result;
}

Value constant_pad(const Call& c) {
  const Padding amounts = padding(c);
  return ops::pad_constant(c.tensor(0), amounts.before, amounts.after, c.checked_operand(2, c.tensor(0).dtype()));
}

template <Value (*kPad)(Value, int, const Dim&, const Dim&)>
Value pad_from_inside(const Call& c) {
  Value x = c.tensor(0);
  require(x.dtype() != DType::kBool, "it does not take bools");
  const Padding amounts = padding(c);
  for (int axis = 0; axis < x.rank(); ++axis) x = kPad(x, axis, amounts.before[axis], amounts.after[axis]);
  return x;
}

Value embedding(const Call& c) {
  require(c.tensor(0).rank() == 2, "the weight has rank {}, not 2", c.tensor(0).rank());
  return ops::take(c.tensor(0), 0, c.tensor(1));
}

Value index_select(const Call& c) {
  const Value x = c.tensor(0);
  require(c.tensor("index").rank() <= 1, "the index is not a vector");
  const Value taken = ops::take(with_an_axis(x), c.axis("dim", x.rank()), with_an_axis(c.tensor("index")));
  return x.rank() == 0 ? reshape(taken, {}) : taken;
}

Value gather_along(const Call& c) {
  const Value index = c.tensor("index");
  const int axis = c.axis("dim", c.tensor(0).rank());
  if (index.type().numel() == 0) return broadcast_to(constant(c.builder(), c.tensor(0).dtype(), 0), index.shape());
  return reshape(ops::take_along(with_an_axis(c.tensor(0)), axis, with_an_axis(index)), index.shape());
}

Value index(const Call& c) {
  const AdvancedIndex at(c);
  return ops::take(c.tensor(0), at.axes, at.indices, at.place(), true);
}

Value take_along_dim(const Call& c) {
  const Value x = c.tensor(0);
  const Value index = c.tensor("indices");
  if (!c.has("dim")) return ops::take(as_vector(x), 0, as_vector(index));
  require(x.rank() == index.rank() && x.rank() > 0, "the ranks {} and {} differ, or are 0", x.rank(), index.rank());
  const int axis = c.axis("dim", x.rank());
  std::array shapes{x.shape(), index.shape()};
  shapes[1][axis] = 1;
  Shape shape = common_shape(shapes);
  const Value source = expand(x, shape);
  shape[axis] = index.size(axis);
  const Value wrapped = ops::remainder(index, size_value(c.builder(), max(x.size(axis), 1)));
  return ops::take_along(source, axis, expand(wrapped, shape));
}

Value take_flat(const Call& c) {
  const Value flat = as_vector(c.tensor(0));
  return ops::take(flat, {0}, std::array{c.tensor("index")}, 0, true);
}

Value one_hot(const Call& c) {
  const Dim classes = c.size("num_classes");
  require(classes != -1, "the size of the result depends on the largest class");
  const Value chosen = ops::checked_index(c.tensor(0), classes);
  return cast(equal(ops::unsqueeze(chosen, chosen.rank()), iota(c.builder(), classes)), DType::kI64);
}

Value pad_circular(Value x, int axis, const Dim& before, const Dim& after) {
  if (before == 0 && after == 0) return x;
  // A negative amount crops, before the other side wraps.
  const Dim size = before + x.size(axis) + after;
  x = slice(x, axis, max(-before, 0), x.size(axis) + min(before, 0) + min(after, 0));
  const Value places = iota(x.builder(), size, -max(before, 0));
  return ops::take(x, axis, ops::remainder(places, size_value(x.builder(), x.size(axis))));
}

Value pad_by_mode(const Call& c) {
  const std::string_view mode = c.text("mode");
  if (mode == "reflect") return pad_from_inside<ops::pad_reflect>(c);
  if (mode == "replicate") return pad_from_inside<ops::pad_edge>(c);
  if (mode == "circular") return pad_from_inside<pad_circular>(c);
  require(mode == "constant", "the mode '{}' is unknown", mode);
  return forward(c, "constant_pad_nd",
                 {c.argument(0), c.argument(1), c.has("value") ? c.argument("value") : Argument{0.0}})[0];
}

/// Gives each tensor at least kRank axes, and then concatenates along kAxis, or along the only axis of vectors.
template <int kRank, int kAxis>
Value join_padded(const Call& c) {
  Values pieces = c.tensors(0);
  for (Value& piece : pieces) {
    while (piece.rank() < kRank) piece = ops::unsqueeze(piece, 0);
  }
  return forward(c, "cat", {list_of(pieces), {Dim(std::min(kAxis, pieces[0].rank() - 1))}})[0];
}

Value difference(const Call& c) {
  require(c.tensor(0).rank() > 0, "a tensor of rank 0 has no axes");
  if (c.integer("n") == 0) return c.tensor(0);
  const int axis = c.axis("dim", c.tensor(0).rank());
  Values pieces{c.optional_tensor("prepend"), c.tensor(0), c.optional_tensor("append")};
  std::erase_if(pieces, [](Value piece) { return !piece; });
  Value x = call(c, "cat", {list_of(pieces), {Dim(axis)}})[0];
  require(c.integer("n") > 0 && c.integer("n") <= 64, "the order {} is not from 0 to 64", c.integer("n"));
  for (int64_t order = c.integer("n"); order > 0; --order) {
    const Dim size = max(x.size(axis) - 1, 0);
    const Value later = slice(x, axis, 1, size);
    const Value earlier = slice(x, axis, 0, size);
    x = x.dtype() == DType::kBool ? later ^ earlier : later - earlier;
  }
  return x;
}

constexpr Entry kEntries[] = {
    {"cat, concat, concatenate", "tensors, dim=0", cat},
    {"hstack", "tensors", join_padded<1, 1>},
    {"vstack, row_stack", "tensors", join_padded<2, 0>},
    {"diff", "self, n=1, dim=-1, prepend=None, append=None", difference},
    {"stack", "tensors, dim=0", stack},
    {"roll", "self, shifts, dims=[]", roll},
    {"tril", "self, diagonal=0", [](const Call& c) { return ops::lower_triangle(c.tensor(0), c.size(1)); }},
    {"triu", "self, diagonal=0", [](const Call& c) { return ops::upper_triangle(c.tensor(0), c.size(1)); }},

    {"pad", "self, pad, mode=constant, value=None", pad_by_mode},
    {"constant_pad_nd", "self, pad, value=0", constant_pad},
    {"reflection_pad1d, reflection_pad2d, reflection_pad3d", "self, padding", pad_from_inside<ops::pad_reflect>},
    {"replication_pad1d, replication_pad2d, replication_pad3d", "self, padding", pad_from_inside<ops::pad_edge>},

    {"embedding", "weight, indices, padding_idx=-1, scale_grad_by_freq=False, sparse=False", embedding},
    {"index_select", "self, dim, index", index_select},
    {"gather", "self, dim, index, sparse_grad=False", gather_along},
    {"take_along_dim", "self, indices, dim=None", take_along_dim},
    {"take", "self, index", take_flat},
    {"one_hot", "self, num_classes=-1", one_hot},
    {"index.Tensor, _unsafe_index.Tensor", "self, indices", index},
};

}  // namespace

std::span<const Entry> indexing_entries() { return kEntries; }

}  // namespace fusee::aten
