// Finds the quantised weights that are symmetric. PT2E quantisation gives them a buffer of zero points all the same.
#pragma once

#include "import/pt2/program.h"

namespace fusee::pt2 {

/// Afterwards no dequantize_per_channel of the main block takes a weight of zeros as its zero points. A product in
/// integers then needs no correction for them, which would cost a sum over its other operand on each call.
void drop_null_zero_points(Program& program);

}  // namespace fusee::pt2
