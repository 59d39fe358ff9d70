#pragma once

#include "codegen/scope.h"

// One emitter for each family of kernel. Each emits the body of the loop over tasks.
namespace fusee::codegen {

void emit_task(Scope& scope, const LoopKernel& kernel, Val task);
void emit_task(Scope& scope, const MatMulKernel& kernel, Val task);
void emit_task(Scope& scope, const WinogradKernel& kernel, Val task);
void emit_task(Scope& scope, const DepthwiseKernel& kernel, Val task);
void emit_task(Scope& scope, const ChainKernel& kernel, Val task);
void emit_task(Scope& scope, const AttentionKernel& kernel, Val task);
void emit_task(Scope& scope, const ScatterKernel& kernel, Val task);
void emit_task(Scope& scope, const SortKernel& kernel, Val task);

// The parts of a chain.

/// All the columns of `count` rows from `first`, for a kernel of one batch.
void emit_rows(const Scope& scope, const MatMulKernel& kernel, Val first, const Dim& count);
/// One block of channels in row `row` of all the images. `input_row` gives the start of a row of that image's input.
void emit_row(Scope& scope, const DepthwiseKernel& kernel, Val row, Val first_channel,
              const std::function<Ptr(Val y)>& input_row);
/// Such a function, for an input in memory.
std::function<Ptr(Val y)> rows_in_memory(Scope& scope, const DepthwiseKernel& kernel, Val row);

}  // namespace fusee::codegen
