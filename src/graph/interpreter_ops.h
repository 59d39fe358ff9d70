// What each kind of node computes in the reference interpreter.
#pragma once

#include <span>

#include "graph/graph.h"
#include "shape/tensor.h"

namespace fusee::reference {

using Operands = std::span<const Tensor* const>;

/// The value of any node but a parameter, a call or a part of a loop. The sizes meet the graph's requirements.
Tensor evaluate_node(const Node& node, Operands operands, std::span<const int64_t> sizes);

/// Each fills `result`, which has the node's type and is not empty.
void dequantize(const op::Dequantize& dequantize, Operands operands, Tensor& result);
void matmul(const op::MatMul& matmul, Operands operands, Tensor& result);
void conv(const op::Conv& conv, Operands operands, std::span<const int64_t> sizes, Tensor& result);
void attention(const op::Attention& attention, Operands operands, Tensor& result);
void attention_gradient(const op::AttentionGradient& attributes, Operands operands, Tensor& result);

/// The product of `sizes`.
int64_t product(std::span<const int64_t> sizes);

/// Moves `index` to the next element of `shape` in row-major order, and from the last back to the first.
void next_index(std::span<int64_t> index, std::span<const int64_t> shape);

}  // namespace fusee::reference
