// Recognises quantised weights that a model multiplies with ordinary ops.
#pragma once

#include "graph/value.h"

namespace fusee::aten {

/// If the right side of a product is a frozen matrix of i8 that was cast to floats, returns the same values in f32, as
/// weights that stay narrow. Otherwise returns an empty Value.
Value narrow_right_side(Value matrix);

}  // namespace fusee::aten
