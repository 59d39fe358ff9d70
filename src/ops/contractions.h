// Matmul, convolution and attention in PyTorch's layouts, and their gradients.
#pragma once

#include <array>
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

/// Heads first: query[B, H, Q, D], key[B, G, K, D] and value[B, G, K, E] give [B, H, Q, E].
/// The mask is added to the scores and broadcasts to [B, H, Q, K]; it may be empty. So may the `bounds` and the
/// `sinks`, which are as in op::Attention.
Value attention(Value query, Value key, Value value, Value mask, op::Attention options, Value bounds = {},
                Value sinks = {});
/// The same by matmuls and a softmax, for a device that has no kernel for it. The mask must hold the bounds.
Value attention_by_parts(Value query, Value key, Value value, Value mask, const op::Attention& options, Value sinks);
/// The mask, which may be empty, with -infinity outside the bounds. It broadcasts to [B, H, Q, K].
Value mask_of_bounds(Value bounds, const Dim& keys, Value mask, DType dtype);
/// The logarithm of attention's softmax denominators, [B, H, Q]; 0 for a row that is all masked.
Value attention_log_sum_exp(Value query, Value key, Value mask, const op::Attention& options);
/// The gradients for the query, the key and the value, from attention's result and the gradient of that result.
std::array<Value, 3> attention_gradients(Value query, Value key, Value value, Value mask, const op::Attention& options,
                                         Value result, Value gradient);

}  // namespace fusee::ops
