// Emits transcendental functions, as inline polynomials or as calls to libm.
#pragma once

#include <span>

#include "codegen/emitter.h"

namespace fusee::codegen {

/// `function` of scalars or vectors of f32 or f64. For f32, exp, log, tanh, erf, sin and cos are inlined, within the
/// bounds in docs/reference/numerics.md. The rest call libm for each lane.
Val emit_math_function(MathFunction function, std::span<const Val> operands);

/// exp(x * factor), for an x that is NaN or at most a little above 0, and a factor in [2^-20, 1]. For f32 it takes
/// fewer instructions than exp does, and gives 0 in place of most denormals.
Val exp_of_nonpositive(Val x, double factor = 1);

}  // namespace fusee::codegen
