// The passes that give a graph the forms which the GPU's kernels need. Each keeps its signature and meaning.
// cuda/backend.cpp has their order.
#pragma once

#include "graph/graph.h"

namespace fusee::cuda {

/// Afterwards there is no attention, but matmuls around a softmax.
Graph spell_out_attention(const Graph& graph);

/// Afterwards there is no convolution, but a matmul of its windows or, if it is depthwise, a reduction over them.
Graph spell_out_convolutions(const Graph& graph);

/// Afterwards each sort gives whole lines. Throws Unsupported for a graph with sizes from data.
Graph spell_out_selections(const Graph& graph);
bool is_selection(const Node& node);

/// Afterwards a product of few rows or one column is a reduction, and a long sum with few results is split. Operands of
/// a half type, and quantised weights, stay narrow. No matmul has a `left_block`.
Graph shape_products(const Graph& graph);

/// Afterwards each reduction is over the middle axis of [outer, length, inner], and one that would leave most threads
/// idle is in two levels. This fixes the order of every sum, whatever fusion and configs do later.
Graph order_sums(const Graph& graph);

/// Afterwards each frozen parameter is read through a copy, which is prepared once and stays in the GPU's memory.
Graph keep_weights_on_device(const Graph& graph);

}  // namespace fusee::cuda
