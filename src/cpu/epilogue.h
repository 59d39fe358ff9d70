// Emits the elementwise ops that are fused after a matmul or convolution, and stores their results.
#pragma once

#include "codegen/loops.h"
#include "cpu/family.h"

namespace fusee::cpu {

using codegen::Columns;

/// A contraction's sums for some rows and columns. Rows are `stride` apart, and padded to whole cache lines.
struct Block {
  Ptr sums;
  Val stride;
  Val first_row;
  Val rows;
  Columns columns;
};

/// For a row of a block, the function that its sums pass through before the epilogue.
using RowFinisher = std::function<std::function<Val(Val sums)>(Val row)>;

/// Runs a contraction's epilogue on a block, and stores the results.
void emit_epilogue(const Scope& scope, const ElementStore& epilogue, const Block& block,
                   const RowFinisher& finisher = {});

/// Whether an epilogue has so few instructions that each row of a tile can have its own copy.
bool is_short(const ElementStore& epilogue);
/// Runs a short epilogue on sums in registers, one vector for each row from `first_row`. If `last_row` is given, the
/// rows past it must hold copies of its sums.
void emit_epilogue(const Scope& scope, const ElementStore& epilogue, const Lanes& lanes, Val first_row,
                   const Vals& sums, Val last_row = {});

}  // namespace fusee::cpu
