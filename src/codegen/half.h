// Emits conversions between f32 and the 16-bit float types, on any target.
#pragma once

#include "codegen/emitter.h"

namespace fusee::codegen {

/// An f16 or a bf16 as an f32, exactly.
Val widen_half(Val x);

/// Loads floats or integers of any dtype as f32. Lanes that the optional `mask` leaves out are 0.
Val load_as_f32(Ptr pointer, int lanes, Val mask = {});

/// An f32 rounded to the nearest f16 or bf16, ties to even. Denormals are kept, and a NaN stays a NaN.
Val round_to_half(Val x, DType to);

}  // namespace fusee::codegen
