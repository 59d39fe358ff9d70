// Emits transcendental functions, as inline polynomials or as calls to libm.
#pragma once

#include <span>

#include "codegen/emitter.h"

namespace fusee::codegen {

/// `function` of scalars or vectors of f32 or f64. For f32, exp, log, tanh, erf, sin and cos are inlined, within the
/// bounds in docs/numerics.md. The rest call libm for each lane.
Val emit_math_function(MathFunction function, std::span<const Val> operands);

}  // namespace fusee::codegen
