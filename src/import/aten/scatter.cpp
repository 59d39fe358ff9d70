// Scatters. If several updates go to one element and there is no reduction, the last update wins.
#include <algorithm>

#include "import/aten/advanced_index.h"
#include "import/aten/sizes.h"
#include "import/aten/table.h"
#include "ops/indexing.h"
#include "ops/math.h"
#include "ops/reductions.h"
#include "ops/searching.h"
#include "support/error.h"

namespace fusee::aten {
namespace {

using enum ReduceKind;
using Reduction = std::optional<ReduceKind>;

Value like_self(const Call& c, Key key) {
  const Value x = c.tensor(key);
  require(x.dtype() == c.tensor(0).dtype(), "the dtypes {} and {} differ", to_string(c.tensor(0).dtype()),
          to_string(x.dtype()));
  return x;
}

/// The arguments of scatter: self, dim, index, and a tensor that is at least as large as the index, or a number.
struct Scatter {
  explicit Scatter(const Call& c) : x(with_an_axis(c.tensor(0))), axis(c.axis("dim", c.tensor(0).rank())) {
    index = ops::checked_index(with_an_axis(c.tensor("index")), x.size(axis));
    require(index.rank() == x.rank(), "the index has rank {}, not {}", index.rank(), x.rank());
    if (!c.is<Value>(3)) {
      updates = broadcast_to(c.checked_operand(3, x.dtype()), index.shape());
      return;
    }
    updates = with_an_axis(like_self(c, 3));
    require(updates.rank() == x.rank(), "the source has rank {}, not {}", updates.rank(), x.rank());
    for (int i = 0; i < x.rank(); ++i) updates = slice(updates, i, 0, index.size(i));
  }

  Value into(Value target, Value values, Reduction reduction) const {
    return ops::put_along(target, axis, index, broadcast_to(values, index.shape()), reduction);
  }

  Value x;
  int axis;
  Value index;
  Value updates;
};

Value scatter_with(const Call& c, Reduction reduction) {
  const Scatter s(c);
  return reshape(s.into(s.x, s.updates, reduction), c.tensor(0).shape());
}

Value scatter_by_name(const Call& c) {
  const std::string_view name = c.text("reduce");
  require(name == "add" || name == "multiply", "the reduction '{}' is unknown", name);
  return scatter_with(c, name == "add" ? kSum : kProd);
}

Value scatter_reduce(const Call& c) {
  const std::string_view name = c.text("reduce");
  const bool mean = name == "mean";
  require(mean || name == "sum" || name == "prod" || name == "amax" || name == "amin", "the reduction '{}' is unknown",
          name);
  const ReduceKind kind = name == "prod" ? kProd : name == "amax" ? kMax : name == "amin" ? kMin : kSum;
  const Scatter s(c);
  const DType dtype = s.x.dtype();
  const bool include_self = c.flag("include_self");
  const Value start = include_self ? s.x : s.into(s.x, constant(c.builder(), dtype, identity(kind, dtype)), {});
  Value y = s.into(start, s.updates, kind);
  if (mean) {
    const Value one = constant(c.builder(), DType::kI64, 1);
    const Value none = broadcast_to(constant(c.builder(), DType::kI64, int64_t{include_self}), s.x.shape());
    const Value count = cast(maximum(s.into(none, one, kSum), 1), dtype);
    y = is_float(dtype) ? y / count : ops::floor_divide(y, count);
  }
  return reshape(y, c.tensor(0).shape());
}

/// For ops that take self, dim and a vector of indices. `updates` is called with the shape that its result must have.
Value put_slices(const Call& c, bool wrap, Reduction reduction, const std::function<Value(const Shape&)>& updates) {
  const Value x = with_an_axis(c.tensor(0));
  const int axis = c.axis("dim", c.tensor(0).rank());
  require(c.tensor("index").rank() <= 1 && is_integer(c.tensor("index").dtype()), "the index is no vector of integers");
  const Value index = with_an_axis(c.tensor("index"));
  Shape shape = x.shape();
  shape[axis] = index.size(0);
  const Value y =
      ops::put_slices(x, axis, wrap ? index : ops::checked_index(index, x.size(axis)), updates(shape), reduction);
  return reshape(y, c.tensor(0).shape());
}

Value index_copy(const Call& c) {
  return put_slices(c, false, {}, [&](const Shape& shape) { return conform(with_an_axis(like_self(c, 3)), shape); });
}

Value index_add(const Call& c) {
  return put_slices(c, false, kSum, [&](const Shape& shape) {
    const Value source = conform(with_an_axis(like_self(c, 3)), shape);
    return c.equals("alpha", 1) ? source : ops::multiply(source, c.checked_operand("alpha", source.dtype()));
  });
}

Value index_fill(const Call& c) {
  return put_slices(c, true, {},
                    [&](const Shape& shape) { return broadcast_to(c.checked_operand(3, c.tensor(0).dtype()), shape); });
}

Value index_reduce(const Call& c) {
  require(c.text("reduce") != "sum" && c.tensor("index").rank() <= 1, "it takes no sum, and one vector of indices");
  const Value source = with_an_axis(c.tensor("source"));
  const Value index = ops::along(c.tensor("index"), c.axis("dim", c.tensor(0).rank()), source.rank());
  return call(c, "scatter_reduce.two",
              {c.argument(0),
               c.argument("dim"),
               {expand(index, source.shape())},
               {source},
               c.argument("reduce"),
               c.argument("include_self")})[0];
}

Value put_flat(const Call& c) {
  const Value x = c.tensor(0);
  const Value source = like_self(c, "source");
  require_same_size(c.builder(), c.tensor("index").type().numel(), source.type().numel());
  const Reduction reduction = c.flag("accumulate") ? Reduction(kSum) : std::nullopt;
  return reshape(ops::put_slices(as_vector(x), 0, c.tensor("index"), source, reduction), x.shape());
}

/// Drops leading axes of size 1 that `shape` lacks, and broadcasts.
Value values_for(Value values, const Shape& shape) {
  while (values.rank() > std::ssize(shape) && values.size(0) == 1) values = ops::squeeze(values, {0});
  return expand(values, shape);
}

/// For each element of the mask, the number of true ones up to and including it.
Value true_counts(Value mask) { return scan(kSum, cast(as_vector(mask), DType::kI64), 0); }

/// Gives the k-th true element of `mask` the k-th slice of `source` along `axis`. False elements get unspecified
/// values.
Value next_slices(Value source, int axis, Value mask) {
  // A leading slice of zeros keeps the gather in bounds before the first true element, even if the source is empty.
  const Value padded = ops::pad_with_zeros(source, axis, 1, 0);
  return ops::take(padded, axis, true_counts(mask));
}

/// index_put where the only index is a bool mask. Returns an empty Value for any other indices.
Value put_where(const Call& c) {
  Values given = c.optional_tensors("indices");
  const auto first = std::ranges::find_if(given, &Value::operator bool);
  if (std::ranges::count_if(given, &Value::operator bool) != 1 || first->dtype() != DType::kBool) return {};
  const Value x = c.tensor(0);
  const int axis = static_cast<int>(first - given.begin());
  const int after = x.rank() - axis - first->rank();
  if (after < 0) return {};
  Value mask = conform(*first, {x.shape().begin() + axis, x.shape().end() - after});

  // The values broadcast to x's shape with one axis in place of the mask's.
  Value values = like_self(c, "values");
  Shape shape(x.shape().begin(), x.shape().begin() + axis);
  shape.push_back(values.rank() > after ? values.size(-after - 1) : 1);
  shape.insert(shape.end(), x.shape().end() - after, x.shape().end());
  values = values_for(values, shape);
  if (shape[axis] == 1) {
    shape[axis] = mask.type().numel();
    values = broadcast_to(values, shape);
  } else {
    const Value count = ops::sum(cast(mask, DType::kI64), ops::axis_range(0, mask.rank()));
    const Value given = size_value(c.builder(), shape[axis]);
    if (is_from_data(shape[axis], c.builder().symbols())) {  // A single slice would broadcast.
      mask = ops::checked(mask, equal(count, given) | equal(given, 1));
      values = ops::take(ops::pad_with_zeros(values, axis, 1, 0), axis, minimum(true_counts(mask), given));
    } else {
      mask = ops::checked(mask, equal(count, given));
      values = next_slices(values, axis, mask);
    }
  }
  values = reshape(values, x.shape());
  for (int i = 0; i < after; ++i) mask = ops::unsqueeze(mask, mask.rank());
  return select(mask, c.flag("accumulate") ? ops::add(x, values) : values, x);
}

Value index_put(const Call& c) {
  if (const Value masked = put_where(c)) return masked;
  const Value x = c.tensor(0);
  const AdvancedIndex at(c);
  const Reduction reduction = c.flag("accumulate") ? Reduction(kSum) : std::nullopt;
  const Value updates = values_for(like_self(c, "values"), ops::take(x, at.axes, at.indices, at.place(), true).shape());
  if (at.axes.size() == 1) return ops::put_slices(x, at.axes[0], at.indices[0], updates, reduction);

  ops::Axes order = at.axes;
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (std::ranges::count(at.axes, axis) == 0) order.push_back(axis);
  }
  Values indices;
  for (const Value& index : at.indices) indices.push_back(cast(index, DType::kI64));
  const Value moved = ops::move_axes(updates, at.place(), 0, static_cast<int>(at.shape.size()));
  return permute(ops::put(permute(x, order), indices, moved, reduction), inverse(order));
}

/// Each selected element takes the next one of the source.
Value masked_scatter(const Call& c) {
  require(c.tensor("mask").dtype() == DType::kBool, "the mask is not a bool");
  std::array both{c.tensor(0), c.tensor("mask")};
  const Shape shape = align_together(both);
  const Value source = like_self(c, "source");
  const Value taken = next_slices(as_vector(source), 0, broadcast_to(both[1], shape));
  return select(both[1], reshape(taken, shape), both[0]);
}

/// The selected elements in order, and then zeros.
Value masked_scatter_gradient(const Call& c) {
  std::array both{c.tensor(0), c.tensor("mask")};
  const Shape shape = align_together(both);
  const Shape sizes = c.sizes("sizes");
  const Value found = ops::true_positions(broadcast_to(both[1], shape), numel(sizes));
  const Value flat = reshape(broadcast_to(both[0], shape), {numel(shape)});
  return reshape(ops::take(pad(flat, {1}, {0}, constant(c.builder(), flat.dtype(), 0)), 0, found + 1), sizes);
}

constexpr Entry kEntries[] = {
    {"scatter.src", "self, dim, index, src", [](const Call& c) { return scatter_with(c, {}); }},
    {"scatter.value", "self, dim, index, value", [](const Call& c) { return scatter_with(c, {}); }},
    {"scatter.reduce", "self, dim, index, src, reduce", scatter_by_name},
    {"scatter.value_reduce", "self, dim, index, value, reduce", scatter_by_name},
    {"scatter_add", "self, dim, index, src", [](const Call& c) { return scatter_with(c, kSum); }},
    {"scatter_reduce.two", "self, dim, index, src, reduce, include_self=True", scatter_reduce},
    {"index_copy", "self, dim, index, source", index_copy},
    {"index_add", "self, dim, index, source, alpha=1", index_add},
    {"index_fill.int_Scalar, index_fill.int_Tensor", "self, dim, index, value", index_fill},
    {"index_put, _unsafe_index_put", "self, indices, values, accumulate=False", index_put},
    {"index_reduce", "self, dim, index, source, reduce, include_self=True", index_reduce},
    {"put", "self, index, source, accumulate=False", put_flat},
    {"masked_scatter_backward", "grad_output, mask, sizes", masked_scatter_gradient},
    {"masked_scatter", "self, mask, source", masked_scatter},
};

}  // namespace

std::span<const Entry> scatter_entries() { return kEntries; }

}  // namespace fusee::aten
