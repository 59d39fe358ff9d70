// Ops that pick or place elements: gathers, scatters, sorting, triangles and padding.
#pragma once

#include <optional>
#include <span>

#include "ops/views.h"

namespace fusee::ops {

/// Indexes each of `axes` with a tensor of integers. The indices broadcast together, and their shape appears in the
/// result from axis `at`. With `wrap`, a negative index counts from the end; any other outside x is an IndexError.
Value take(Value x, const Axes& axes, std::span<const Value> indices, int at, bool wrap);
/// Replaces `axis` by the index's axes. A negative index is an IndexError.
Value take(Value x, int axis, Value index);
/// For axis 1, result[i, j, k] is x[i, index[i, j, k], k].
Value take_along(Value x, int axis, Value index);

/// The reverse of take_along. The index may be smaller than x on the other axes. With a `reduction`, each update is
/// combined with what is there; without one, the last update wins. A negative index counts from the end.
Value put_along(Value x, int axis, Value index, Value updates, std::optional<ReduceKind> reduction);
/// The reverse of a gather that wraps: the indices, of one shape, are for the first axes of x.
Value put(Value x, std::span<const Value> indices, Value updates, std::optional<ReduceKind> reduction);

/// The reverse of a take with a vector of indices, which wrap.
Value put_slices(Value x, int axis, Value index, Value updates, std::optional<ReduceKind> reduction);
/// The index itself, but one that is negative or not below `size` is an IndexError.
Value checked_index(Value index, const Dim& size);
/// For a vector of row-major positions in `shape`, a row of indices for each axis.
Value coordinates(Value positions, const Shape& shape);

/// The positions along `axis` that put x in order, as op::Sort does: all, or the `first` so many.
Value arg_sort(Value x, int axis, bool descending, const std::optional<Dim>& first = {});

/// x, with `part` in place of the slice along `axis` that begins at `start`.
Value replace_slice(Value x, Value part, int axis, const Dim& start, const Dim& step);
/// x, with `part` in place of the elements that a view of it lists.
Value replace_view(Value x, const op::View& place, Value part);
/// Element i moves to i + shift, and those that pass the end come round.
Value roll(Value x, int axis, const Dim& shift);
/// Zeroes all but the elements [..., i, j] with j - i at most, or at least, `diagonal`.
Value lower_triangle(Value x, const Dim& diagonal);
Value upper_triangle(Value x, const Dim& diagonal);

// A negative amount of padding crops.
Value pad_constant(Value x, std::vector<Dim> before, std::vector<Dim> after, Value fill);
Value pad_with_zeros(Value x, int axis, const Dim& before, const Dim& after);
/// Mirrors about the edge, which is not repeated. The amounts are below the axis's size.
Value pad_reflect(Value x, int axis, const Dim& before, const Dim& after);
Value pad_edge(Value x, int axis, const Dim& before, const Dim& after);

}  // namespace fusee::ops
