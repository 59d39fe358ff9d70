// Emits the graph's scalar ops, with their defined results in edge cases and their checks for faults.
#pragma once

#include <span>

#include "codegen/emitter.h"

namespace fusee::codegen {

/// `op` on scalars and vectors, as graph/scalar_op.h defines it. A lane's result does not depend on the width,
/// on the other lanes or on whether an operand is a constant. Only lanes where the optional bool `active` is set
/// may record a fault; the others can hold anything.
Val emit_scalar_op(ScalarOp op, DType result, std::span<const Val> operands, Val active = {});

}  // namespace fusee::codegen
