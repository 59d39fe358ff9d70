// The passes that suit every device. Each keeps a graph's signature and meaning. compiler/lower.cpp has their order.
#pragma once

#include "graph/graph.h"

namespace fusee {

/// The most nodes that a function may have once its calls are inlined. A few nested calls can expand to billions.
inline constexpr int64_t kMaxInlinedNodes = 5'000'000;

/// The entry point, with no call left in it. A function that is past the limit is refused before any work.
Graph inline_calls(const Module& module);

/// Afterwards no parameter is frozen.
Graph thaw(Graph graph);

/// Afterwards two matmuls around a softmax are one attention node, unless that would change more than the rounding, or
/// something else needs the scores. It looks for the nodes of ops::softmax, so it runs before any other rewrite.
Graph recognise_attention(const Graph& graph);
bool is_batched_matmul(const Node& node);

/// Afterwards no view feeds a view that could absorb it, no elementwise node has only constant operands or is the
/// identity, and nothing is computed once for each copy of a broadcast. No result changes by a bit.
Graph simplify(const Graph& graph);

/// Afterwards permutes have sunk below elementwise nodes, reductions, scans, pads, concats and gathers, so that these
/// run in the memory order of their main operand. What follows a convolution thus stays channels last.
Graph choose_layout(const Graph& graph);

/// For each output, its axes from outermost to innermost in the order that it is cheapest to write in.
std::vector<std::vector<int>> natural_output_orders(const Graph& graph);

/// Not a pass: each output is permuted by its order, if that is not empty.
Graph permute_outputs(const Graph& graph, const std::vector<std::vector<int>>& orders);

/// Afterwards no convolution with frozen weights is only scaled by frozen values for each channel, as batch norm does.
/// An infinite scale is a fault.
Graph fold_batch_norm(const Graph& graph);

struct FrozenSplit {
  Graph prepare;  ///< Takes the graph's inputs, and computes what depends only on the frozen ones.
  Graph run;      ///< From the graph's inputs and prepare's outputs to the graph's outputs.
};

/// Splits a graph into the part that runs once for each set of weights, and the part that runs on each call.
FrozenSplit split_frozen(const Graph& graph);

/// Afterwards a loop that multiplies each row of a sequence with weights reads the rows of one product from before it.
Graph hoist_projections(const Graph& graph);

/// Afterwards a matmul or convolution of two dequantised 8-bit tensors multiplies their codes, and scales its exact
/// sums.
Graph multiply_in_integers(const Graph& graph);
bool holds_bytes(const Node& node);

/// Afterwards a quantisation of scaled integers, perhaps after sums and limits, divides by nothing when it runs: its
/// scale is in theirs.
Graph fold_requantization(const Graph& graph);
bool is_rounding(const Node& node);

}  // namespace fusee
