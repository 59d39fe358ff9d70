// Transposed convolution, lowered to ordinary convolutions or to a matmul.
#pragma once

#include <vector>

#include "graph/value.h"

namespace fusee::ops {

/// The gradient of a convolution for its input: x[N, C, spatial...], weight[C, O / groups, window...] and bias[O],
/// which may be empty. The window's padding crops the result, and a negative amount adds to it. A value that is not
/// finite, in x or the weight, reaches only the results that it is a term of.
Value transposed_convolution(Value x, Value weight, Value bias, const std::vector<op::WindowAxis>& window,
                             int64_t groups);

}  // namespace fusee::ops
