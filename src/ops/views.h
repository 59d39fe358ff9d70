// Ops that only rearrange or repeat elements, and so are built from views.
#pragma once

#include <vector>

#include "graph/value.h"

namespace fusee::ops {

using Axes = std::vector<int>;

/// first, first + 1 and so on, up to but without `end`.
Axes axis_range(int first, int end);

Value unsqueeze(Value x, int axis);
/// Drops the axes, which have size 1.
Value squeeze(Value x, const Axes& axes);
Value split_axis(Value x, int axis, const Dim& outer, const Dim& inner);
/// Joins `axis` and the next.
Value merge_axes(Value x, int axis);
/// Moves `count` neighbouring axes so that the first of them, `from`, becomes axis `to`.
Value move_axes(Value x, int from, int to, int count = 1);
/// Reshapes a vector so that it broadcasts along `axis` of a tensor of `rank`. An empty Value stays empty.
Value along(Value vector, int axis, int rank);
/// Each element's index along `axis`, shaped to broadcast against x.
Value positions(Value x, int axis);

Value flip(Value x, const Axes& axes);
/// Sliding windows along `axis`; their elements lie along a new last axis.
Value unfold(Value x, int axis, const Dim& size, const Dim& step);
/// Replaces two axes by a last one that holds the elements [i, i + offset].
Value diagonal(Value x, int rows, int columns, const Dim& offset);
/// Repeats the whole of each axis: a b a b.
Value tile(Value x, const std::vector<Dim>& repeats);
/// Repeats each element along `axis`: a a b b.
Value repeat_each(Value x, int axis, const Dim& repeats);

}  // namespace fusee::ops
