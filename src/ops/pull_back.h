// Reverse-mode differentiation of the nodes that a function builds, for importing the gradients of composite ops.
#pragma once

#include <functional>

#include "graph/value.h"

namespace fusee::ops {

/// The gradient for x, given that of `function(x)`. Where the function is linear, x's values are not read.
/// It follows views, pads, gathers, sums, selects and arithmetic; any other op on the way throws Unsupported.
Value pull_back(Value x, Value gradient, const std::function<Value(Value)>& function);

}  // namespace fusee::ops
