// Emits the loops that several kernel families share: vector loops with a tail, and reductions.
#pragma once

#include <functional>

#include "codegen/scope.h"

namespace fusee::codegen {

/// A part of an axis of `total` elements. `begin` is a multiple of every vector's width, and so is `end` unless it is
/// the axis's end.
struct Columns {
  Val begin;
  Val end;
  Dim total;
};

/// The size of the block that starts at `first`. It is a constant if all the blocks have the same size.
Val block_extent(Scope& scope, const Dim& total, Val first, int64_t block);

/// Calls `body` for whole vectors of `width` lanes, and then for the tail, which may be narrower.
void for_each_vector(Scope& scope, const Columns& columns, int width, const std::function<void(const Lanes&)>& body);

/// The last vector of an axis of `total` elements, which starts at `first`; no lanes if there is provably none.
Lanes tail_lanes(Scope& scope, Val first, const Dim& total, int width);

/// Copies `count` elements between ranges that do not overlap.
void copy_elements(Ptr from, Ptr to, Val count);

/// Two partial results of a reduction, combined.
Val combine(ReduceKind kind, Val a, Val b);

/// Combines element(0) to element(steps - 1) in order. Sums of floats go by blocks, whose totals are added in f64.
Val accumulate(Scope& scope, ReduceKind kind, DType dtype, int lanes, const Dim& steps,
               const std::function<Val(Val step)>& element);

/// Combines the upper half of the lanes with the lower, until one is left.
Val fold_lanes(Val x, const std::function<Val(Val, Val)>& combine);

}  // namespace fusee::codegen
