#pragma once

#include <functional>

#include "codegen/scope.h"

// The loops that several kernels are made of.
namespace fusee::codegen {

/// A part of an axis of `total` elements. `begin` is a multiple of every vector's width, and so is `end` unless it is
/// the axis's end.
struct Columns {
  Val begin;
  Val end;
  Dim total;
};

/// The size of the block that starts at `first`, as a constant where all blocks have the same.
Val block_extent(Scope& scope, const Dim& total, Val first, int64_t block);

/// Calls `body` for whole vectors of `width` lanes, and then for the tail, which may be narrower.
void for_each_vector(Scope& scope, const Columns& columns, int width, const std::function<void(const Lanes&)>& body);

/// The last vector of an axis of `total` elements, which starts at `first`; no lanes if there is provably none.
Lanes tail_lanes(Scope& scope, Val first, const Dim& total, int width);

/// Two partial results of a reduction, combined.
Val combine(ReduceKind kind, Val a, Val b);

/// Combines element(0) to element(steps - 1) in order. Sums of floats go by blocks, whose totals are added in f64.
Val accumulate(Scope& scope, ReduceKind kind, DType dtype, int lanes, const Dim& steps,
               const std::function<Val(Val step)>& element);

/// Combines the upper half of the lanes with the lower, until one is left.
Val fold_lanes(Val x, const std::function<Val(Val, Val)>& combine);

/// A contraction's sums for some rows and columns. Rows are `stride` apart, and padded to whole cache lines.
struct Block {
  Ptr sums;
  Val stride;
  Val first_row;
  Val rows;
  Columns columns;
};

/// Runs a contraction's epilogue on a block, and stores the results.
void emit_epilogue(const Scope& scope, const Store& epilogue, const Block& block);

/// Whether an epilogue has so few instructions that each row of a tile can have its own copy.
bool is_short(const Store& epilogue);
/// Runs such a one on sums in registers: a vector for each row from `first_row`. Rows past `last_row`, if that is
/// given, must repeat its sums.
void emit_epilogue(const Scope& scope, const Store& epilogue, const Lanes& lanes, Val first_row, const Vals& sums,
                   Val last_row = {});

}  // namespace fusee::codegen
