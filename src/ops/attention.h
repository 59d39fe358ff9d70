// Attention in PyTorch's layout, and its gradients.
#pragma once

#include <array>

#include "graph/value.h"

namespace fusee::ops {

/// Heads first: query[B, H, Q, D], key[B, G, K, D] and value[B, G, K, E] give [B, H, Q, E].
/// The mask is added to the scores and broadcasts to [B, H, Q, K]; it may be empty. So may the `bounds` and the
/// `sinks`, which are as in op::Attention.
Value attention(Value query, Value key, Value value, Value mask, op::Attention options, Value bounds = {},
                Value sinks = {});
/// The same by matmuls and a softmax, for a device that has no kernel for it. The mask must hold the bounds.
Value attention_by_parts(Value query, Value key, Value value, Value mask, const op::Attention& options, Value sinks);
/// The mask, which may be empty, with -infinity outside the bounds. It broadcasts to [B, H, Q, K].
Value mask_of_bounds(Value bounds, const Dim& keys, Value mask, DType dtype);

/// The operands of an attention that is to be differentiated, with heads first. The last two may be empty.
struct TrainedAttention {
  op::Attention options;
  Value query;
  Value key;
  Value value;
  Value mask;
  Value dropout;  ///< The factor of each weight, [B, H, Q, K].
};

/// The result, and the logarithms of the softmax's denominators, [B, H, Q]. Those are 0 for a row that is all masked.
std::array<Value, 2> attention_with_log_totals(const TrainedAttention& x);
/// The gradients for the query, the key and the value, from those two and the gradient of the result.
std::array<Value, 3> attention_gradients(const TrainedAttention& x, Value result, Value log_totals, Value gradient);

// The nodes behind those two functions by matmuls, for a device that has no kernels for them.

Value by_parts(const op::Attention& attention, std::span<const Value> operands);
Value by_parts(const op::AttentionGradient& gradient, std::span<const Value> operands);

}  // namespace fusee::ops
