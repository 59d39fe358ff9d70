// Ops that join, pad and index tensors.
#include "ops/indexing.h"

#include <algorithm>

#include "import/aten/promotion.h"
#include "import/aten/sizes.h"
#include "import/aten/table.h"
#include "support/error.h"

namespace fusee::aten {
namespace {

Value with_an_axis(Value x) { return x.rank() == 0 ? reshape(x, {1}) : x; }

Values promoted_pieces(const Call& c) {
  Values pieces = c.tensors(0);
  require(!pieces.empty() && std::ranges::all_of(pieces, &Value::operator bool), "it needs a list of tensors");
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
  if (axes == 0) return reshape(ops::roll(reshape(x, {x.type().numel()}), 0, shifts[0]), x.shape());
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

/// PyTorch lists a pair for each of the last axes, from the very last.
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
  return reshape(ops::take_along(with_an_axis(c.tensor(0)), axis, with_an_axis(index)), index.shape());
}

/// Gives sizes that broadcast against each other one form.
void align_together(Values& values) {
  Shape shape;
  for (const Value& value : values) {
    if (value.rank() > std::ssize(shape)) shape.insert(shape.begin(), value.rank() - shape.size(), 1);
    for (int back = 1; back <= value.rank(); ++back) {
      if (shape.end()[-back] == 1) shape.end()[-back] = value.size(-back);
    }
  }
  for (Value& value : values) value = align(value, shape);
}

/// NumPy's advanced indexing: the indices' shape replaces the indexed axes if they are neighbours, or else comes first.
Value index(const Call& c) {
  const Values given = c.tensors("indices");
  ops::Axes axes;
  Values indices;
  for (int axis = 0; axis < std::ssize(given); ++axis) {
    if (!given[axis]) continue;
    require(!is_unsigned(given[axis].dtype()), "the size of the result depends on the values of a mask");
    axes.push_back(axis);
    indices.push_back(given[axis]);
  }
  require(!axes.empty() && std::ssize(given) <= c.tensor(0).rank(), "the indices do not fit the tensor's rank");
  align_together(indices);
  const bool neighbours = axes.back() - axes.front() + 1 == std::ssize(axes);
  return ops::take(c.tensor(0), axes, indices, neighbours ? axes.front() : 0, true);
}

constexpr Entry kEntries[] = {
    {"cat", "tensors, dim=0", cat},
    {"stack", "tensors, dim=0", stack},
    {"roll", "self, shifts, dims=[]", roll},
    {"tril", "self, diagonal=0", [](const Call& c) { return ops::lower_triangle(c.tensor(0), c.size(1)); }},
    {"triu", "self, diagonal=0", [](const Call& c) { return ops::upper_triangle(c.tensor(0), c.size(1)); }},

    {"constant_pad_nd", "self, pad, value=0", constant_pad},
    {"reflection_pad1d, reflection_pad2d, reflection_pad3d", "self, padding", pad_from_inside<ops::pad_reflect>},
    {"replication_pad1d, replication_pad2d, replication_pad3d", "self, padding", pad_from_inside<ops::pad_edge>},

    {"embedding", "weight, indices, padding_idx=-1, scale_grad_by_freq=False, sparse=False", embedding},
    {"index_select", "self, dim, index", index_select},
    {"gather", "self, dim, index, sparse_grad=False", gather_along},
    {"index.Tensor, _unsafe_index.Tensor", "self, indices", index},
};

}  // namespace

std::span<const Entry> indexing_entries() { return kEntries; }

}  // namespace fusee::aten
