#pragma once

#include "graph/graph.h"

// Each pass keeps a graph's signature and meaning. compiler/compilation.cpp has their order.
namespace fusee {

/// The most nodes that a function may stand for, with those of all its calls. A few nested ones can stand for billions.
inline constexpr int64_t kMaxInlinedNodes = 5'000'000;

/// The entry point, with no call left in it. A function that is past the limit is refused before any work.
Graph inline_calls(const Module& module);

/// Afterwards no parameter is frozen.
Graph thaw(const Graph& graph);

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

/// Afterwards each matmul and convolution has the form that its kernel is best at: a shared right side is not
/// batched, matrix-vector products are reductions, very long sums are split, bf16 operands stay narrow, and zero
/// padding is part of the convolution, unless its input has so few channels that rows of the window should be read as
/// one run.
Graph shape_contractions(const Graph& graph);

/// Afterwards no convolution with frozen weights is only scaled by frozen values for each channel, as batch norm does.
/// An infinite scale is a fault.
Graph fold_batch_norm(const Graph& graph);

/// Afterwards frozen weights reach matmuls and convolutions through a copy in the layout that their kernels read.
/// So does any filter that a kernel would have to gather, and a small one in a graph with depthwise convolutions.
/// Frozen 3 x 3 filters are transformed for Winograd's method where that pays.
Graph pack_weights(const Graph& graph);

/// Afterwards each reduction is over the middle axis of [outer, length, inner], and a long one with few results, or
/// down the columns of a large matrix, is in levels. This fixes the order of every sum, whatever fusion and threads
/// do later.
Graph order_sums(const Graph& graph);

/// The rows in each of the bands by which order_sums goes down a matrix, or 0 for no bands. They divide the rows
/// evenly, so that the operand need not be stored.
int64_t band_height(const Dim& length, const Dim& inner);

struct FrozenSplit {
  Graph prepare;  ///< From the graph's inputs to all that depends on frozen ones alone.
  Graph run;      ///< From the graph's inputs and prepare's outputs to the graph's outputs.
};

FrozenSplit split_frozen(const Graph& graph);

}  // namespace fusee
