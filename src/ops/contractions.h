// Matmul and convolution in PyTorch's layouts, and their gradients.
#pragma once

#include <vector>

#include "graph/value.h"

namespace fusee::ops {

/// [batch..., M, K] times [batch..., K, N], for integers too.
Value matmul(Value a, Value b);

/// A matmul of i32 values that fit in 16 bits. The result is i32.
Value short_matmul(Value a, Value b);

/// Channels first: x[N, C, spatial...], weight[O, C / groups, window...] and bias[O], which may be empty.
Value convolution(Value x, Value weight, Value bias, std::vector<op::WindowAxis> window, int64_t groups);

/// The gradient of a convolution for its weight, from that of its result.
Value convolution_weight_gradient(Value x, Value gradient, const std::vector<op::WindowAxis>& window, int64_t groups);

}  // namespace fusee::ops
