// Ways to look at the operands of a contraction, which several of the CPU's passes share.
#pragma once

#include "graph/value.h"

namespace fusee::cpu {

/// If x is a cast from a half type, under any views, returns the same views of the half values. Otherwise returns an
/// empty Value.
Value before_widening(Value x);

/// Turns the batch axes of a matmul that share the right side into rows of the left.
void share_right_side(Value& a, Value& b);

/// Whether a matmul reads the bf16 values beneath both of these f32 operands.
bool multiplies_bf16(Value a, Value b);

}  // namespace fusee::cpu
