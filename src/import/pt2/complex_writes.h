// Finds the writes that would be lost when complex tensors become pairs of real ones.
#pragma once

#include "import/pt2/program.h"

namespace fusee::pt2 {

/// In eager, view_as_real and the conjugates are views, but their lowered forms are copies. Adds to Program::missing if
/// one side of such a view is written and the other is read afterwards, or if a complex buffer is written.
void refuse_lost_writes(Program& program);

}  // namespace fusee::pt2
