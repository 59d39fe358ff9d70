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

/// Where the rows of one image of a depthwise convolution's input are.
struct InputRows {
  Ptr start;
  Val stride;
  int64_t ring = 0;  ///< If set, row y is in place y modulo this.

  /// Those in memory that output row `row`, of all the images, reads.
  static InputRows in_memory(Scope& scope, const DepthwiseKernel& kernel, Val row);
  Val offset(Val y) const { return (ring == 0 ? y : y % ring) * stride; }
};

/// One block of channels in row `row` of all the images.
void emit_row(Scope& scope, const DepthwiseKernel& kernel, Val row, Val first_channel, const InputRows& input);

}  // namespace fusee::codegen
