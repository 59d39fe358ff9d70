#include "ops/indexing.h"

#include <algorithm>
#include <array>

#include "graph/view.h"
#include "ops/math.h"
#include "support/error.h"

namespace fusee::ops {
namespace {

/// An axis of `size` zeros, but for x's elements at start, start + step and so on.
Value spread(Value x, int axis, const Dim& start, const Dim& step, const Dim& size) {
  Shape shape = x.shape();
  shape[axis] *= step;
  if (step != 1) x = reshape(pad_with_zeros(unsqueeze(x, axis + 1), axis + 1, 0, step - 1), shape);
  x = pad_with_zeros(x, axis, start, size - start - shape[axis]);
  shape[axis] = size;
  return reshape(x, shape);
}

/// j - i - diagonal for the elements [..., i, j].
Value above_diagonal(Value x, const Dim& diagonal) {
  require(x.rank() >= 2, "a triangle needs at least two axes, not {}", x.rank());
  // A diagonal farther out selects the same elements, and may overflow.
  const Dim inside = max(min(diagonal, x.size(-1)), -x.size(-2));
  return iota(x.builder(), x.size(-1), -inside) - unsqueeze(iota(x.builder(), x.size(-2)), 1);
}

Value scatter(Value x, Value index, Value updates, std::optional<ReduceKind> reduction) {
  const DType dtype = x.dtype();
  if (reduction) {
    x = widen(x);
    updates = widen(updates);
  }
  const op::Scatter attributes{reduction.has_value(), reduction.value_or(ReduceKind::kSum)};
  return cast(x.builder().add(attributes, {x, cast(index, DType::kI64), updates}), dtype);
}

/// For each place of a padded axis, its distance from x's first element.
Value padded_positions(Value x, int axis, const Dim& before, const Dim& after) {
  return iota(x.builder(), before + x.size(axis) + after, -before);
}

}  // namespace

Value take(Value x, const Axes& axes, std::span<const Value> indices, int at, bool wrap) {
  Axes order = axes;
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (std::ranges::count(axes, axis) == 0) order.push_back(axis);
  }
  std::vector<Value> wide;
  for (const Value& index : indices) {
    require(index.dtype() == DType::kI64 || index.dtype() == DType::kI32, "an index has dtype {}, not i32 or i64",
            to_string(index.dtype()));
    wide.push_back(cast(index, DType::kI64));
  }
  const Value taken = gather(permute(x, order), wide, wrap);
  return move_axes(taken, 0, at, taken.operand(1).rank());
}

Value take(Value x, int axis, Value index) { return take(x, {axis}, std::array{index}, axis, false); }

Value take_along(Value x, int axis, Value index) {
  require(index.rank() == x.rank(), "the index has rank {}, not {}", index.rank(), x.rank());
  std::vector<Value> indices;
  for (int other = 0; other < x.rank(); ++other) indices.push_back(other == axis ? index : positions(index, other));
  return take(x, axis_range(0, x.rank()), indices, 0, false);
}

Value put_along(Value x, int axis, Value index, Value updates, std::optional<ReduceKind> reduction) {
  require(index.rank() == x.rank() && updates.shape() == index.shape(),
          "the index {} does not fit {} and the updates {}", to_string(index.shape()), to_string(x.shape()),
          to_string(updates.shape()));
  for (int other = 0; other < x.rank(); ++other) {
    if (other == axis || index.size(other) == x.size(other)) continue;
    const Value part = put_along(slice(x, other, 0, index.size(other)), axis, index, updates, reduction);
    return replace_slice(x, part, other, 0, 1);
  }
  const Shape planes = AroundAxis(index.shape(), axis).shape();
  return reshape(scatter(reshape(x, AroundAxis(x.shape(), axis).shape()), reshape(index, planes),
                         reshape(updates, planes), reduction),
                 x.shape());
}

Value put(Value x, std::span<const Value> indices, Value updates, std::optional<ReduceKind> reduction) {
  require(!indices.empty() && std::ssize(indices) <= x.rank(), "{} indices do not fit rank {}", indices.size(),
          x.rank());
  const Shape indexed(x.shape().begin(), x.shape().begin() + std::ssize(indices));
  const Dim inner = numel(std::span(x.shape()).subspan(indices.size()));
  // Gathering from an iota gives the flat positions, and checks each index against its own axis.
  const Value rows = gather(reshape(iota(x.builder(), numel(indexed)), indexed), indices, true);
  const Dim count = rows.type().numel();
  return reshape(scatter(reshape(x, {1, numel(indexed), inner}), reshape(rows, {1, count, 1}),
                         reshape(updates, {1, count, inner}), reduction),
                 x.shape());
}

Value put_slices(Value x, int axis, Value index, Value updates, std::optional<ReduceKind> reduction) {
  const AroundAxis around(x.shape(), axis);
  const Dim count = index.type().numel();
  return reshape(scatter(reshape(x, around.shape()), broadcast_to(reshape(index, {count, 1}), {around.outer, count, 1}),
                         reshape(updates, {around.outer, count, around.inner}), reduction),
                 x.shape());
}

Value checked_index(Value index, const Dim& size) { return take(iota(index.builder(), size), 0, index); }

Value coordinates(Value positions, const Shape& shape) {
  Builder& builder = positions.builder();
  if (shape.empty()) return broadcast_to(size_value(builder, 0), {0, positions.size(0)});
  const std::vector<Dim> strides = dense_strides(shape);
  std::vector<Value> rows;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    const Value steps = positions / size_value(builder, max(strides[axis], 1));
    rows.push_back(unsqueeze(remainder(steps, size_value(builder, max(shape[axis], 1))), 0));
  }
  return concat(rows, 0);
}

Value arg_sort(Value x, int axis, bool descending, const std::optional<Dim>& first) {
  const int last = x.rank() - 1;
  const op::Sort sort{descending, first == x.size(axis) ? std::nullopt : first};
  return move_axes(x.builder().add(sort, {move_axes(widen(x), axis, last)}), last, axis);
}

Value replace_slice(Value x, Value part, int axis, const Dim& start, const Dim& step) {
  if (part.size(axis) == 0) return x;
  if (part.shape() == x.shape()) return part;
  const Value all = broadcast_to(constant(x.builder(), DType::kBool, 1), {part.size(axis)});
  const Value inside = along(spread(all, 0, start, step, x.size(axis)), axis, x.rank());
  return select(inside, spread(part, axis, start, step, x.size(axis)), x);
}

Value replace_view(Value x, const op::View& place, Value part) {
  const Dim count = numel(place.shape);
  if (count == 0) return x;
  // Listed in x's order, most views are the whole of x, or a slice of one axis.
  Axes order = axis_range(0, part.rank());
  std::ranges::stable_sort(order, std::greater(), [&](int axis) { return nominal(place.strides[axis]); });
  const Value all = reshape(iota(x.builder(), x.type().numel()), x.shape());
  const Value listed = permute(view(all, place), order);
  part = permute(part, order);
  const auto lists = [&](Value piece) {
    return piece.type().numel() == count && reshape(piece, listed.shape()).id() == listed.id();
  };
  if (lists(all)) return reshape(part, x.shape());
  for (int axis = 0; axis < x.rank(); ++axis) {
    const AroundAxis around(x.shape(), axis);
    const std::optional<Dim> start = exact_div(place.offset, around.inner);
    const std::optional<Dim> size = exact_div(count, around.outer * around.inner);
    const bool keeps_rank = part.rank() == x.rank() && size != 1;
    const std::optional<Dim> step = keeps_rank ? exact_div(place.strides[axis], around.inner) : Dim(1);
    if (!start || !size || !step || !provably_le(1, *step)) continue;
    const Value piece = slice(all, axis, *start, *size, *step);
    const bool outside = provably_le(around.length, *start + (*size - 1) * *step);
    if (!outside && lists(piece)) return replace_slice(x, reshape(part, piece.shape()), axis, *start, *step);
  }
  return reshape(put_slices(reshape(x, {x.type().numel()}), 0, listed, part, std::nullopt), x.shape());
}

Value roll(Value x, int axis, const Dim& shift) {
  const Dim& size = x.size(axis);
  const Dim moved = mod(shift, max(size, 1));
  if (moved == 0) return x;
  return concat(std::array{slice(x, axis, size - moved, moved), slice(x, axis, 0, size - moved)}, axis);
}

Value lower_triangle(Value x, const Dim& diagonal) { return select(above_diagonal(x, diagonal) <= 0, x, 0); }
Value upper_triangle(Value x, const Dim& diagonal) { return select(above_diagonal(x, diagonal) >= 0, x, 0); }

Value pad_constant(Value x, std::vector<Dim> before, std::vector<Dim> after, Value fill) {
  for (int axis = 0; axis < x.rank(); ++axis) {
    const Dim front = max(before[axis], 0) - before[axis];
    const Dim back = max(after[axis], 0) - after[axis];
    if (front == 0 && back == 0) continue;
    x = slice(x, axis, front, x.size(axis) - front - back);
    before[axis] += front;
    after[axis] += back;
  }
  return pad(x, std::move(before), std::move(after), fill);
}

Value pad_reflect(Value x, int axis, const Dim& before, const Dim& after) {
  if (before == 0 && after == 0) return x;
  require(!provably_le(x.size(axis), before) && !provably_le(x.size(axis), after),
          "the padding is not below the size {}", to_string(x.size(axis)));
  const Value last = size_value(x.builder(), x.size(axis) - 1);
  return take(x, axis, last - abs(last - abs(padded_positions(x, axis, before, after))));
}

Value pad_edge(Value x, int axis, const Dim& before, const Dim& after) {
  if (before == 0 && after == 0) return x;
  const Value last = size_value(x.builder(), x.size(axis) - 1);
  return take(x, axis, minimum(maximum(padded_positions(x, axis, before, after), 0), last));
}

Value pad_with_zeros(Value x, int axis, const Dim& before, const Dim& after) {
  std::vector<Dim> befores(x.rank());
  std::vector<Dim> afters(x.rank());
  befores[axis] = before;
  afters[axis] = after;
  return pad_constant(x, befores, afters, constant(x.builder(), x.dtype(), 0));
}

}  // namespace fusee::ops
