#pragma once

#include "codegen/scope.h"

// One emitter for each family of kernel. Each emits the body of the loop over tasks.
namespace fusee::codegen {

void emit_task(Scope& scope, const LoopKernel& kernel, Val task);
void emit_task(Scope& scope, const MatMulKernel& kernel, Val task);
void emit_task(Scope& scope, const WinogradKernel& kernel, Val task);
void emit_task(Scope& scope, const DepthwiseKernel& kernel, Val task);
void emit_task(Scope& scope, const AttentionKernel& kernel, Val task);
void emit_task(Scope& scope, const ScatterKernel& kernel, Val task);
void emit_task(Scope& scope, const SortKernel& kernel, Val task);

}  // namespace fusee::codegen
