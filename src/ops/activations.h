// Activation functions, as formulas over elementwise nodes.
#pragma once

#include "graph/value.h"

namespace fusee::ops {

Value relu(Value x);
Value leaky_relu(Value x, const Operand& slope);
Value elu(Value x, double alpha, double scale, double input_scale);
Value sigmoid(Value x);
Value log_sigmoid(Value x);
Value silu(Value x);
Value gelu(Value x);
Value gelu_tanh(Value x);
/// x itself where beta x is above the threshold.
Value softplus(Value x, double beta, double threshold);
Value mish(Value x);
Value hard_sigmoid(Value x);
Value hard_swish(Value x);
Value hard_shrink(Value x, Value limit);
Value soft_shrink(Value x, Value limit);

}  // namespace fusee::ops
