// Lowers complex arithmetic to real ops, since Fusee's graphs have no complex dtype.
#pragma once

#include "import/pt2/program.h"

namespace fusee::pt2 {

/// Afterwards no op takes or gives a complex value: each has become a real part and an imaginary part. What cannot be
/// lowered is added to Program::missing: complex inputs and outputs, other ops on complex values, and the writes of
/// complex_writes.h.
void lower_complex_numbers(Program& program);

}  // namespace fusee::pt2
