#pragma once

#include <span>
#include <vector>

#include "graph/nesting.h"
#include "schedule/pair.h"

namespace fusee {

/// Which nodes get a buffer. Every other node is computed wherever it is used.
struct Fusion {
  std::vector<bool> stored;
  /// For a stored node, the matmul or convolution that it is the epilogue of (perhaps itself), or -1.
  std::vector<NodeId> contraction;
  /// The decisions, but those between the elementwise steps of one source op.
  std::vector<Pair> pairs;
};

/// Decides by legality, then by the policy's verdicts, then by the cost model. `results` are stored in any case, and
/// so is all that passes into or out of a loop.
Fusion choose_fusion(const Graph& graph, const Nesting& nesting, std::span<const NodeId> results,
                     const FusionPolicy& policy);

/// Whether a reduction of order_sums' form runs along the vector's lanes. The others give one result to each lane.
/// This is the order of its sum, so it depends on the node alone.
bool reduces_along_lanes(const Graph& graph, const Node& node);

/// The node whose elements `id` lists in the same order, under any reshapes.
NodeId without_reshapes(const Graph& graph, NodeId id);

}  // namespace fusee
