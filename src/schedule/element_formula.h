// Builds the formula of a stored node, with all the nodes inlined that fusion has left without a buffer.
#pragma once

#include "graph/graph.h"
#include "schedule/formula.h"
#include "schedule/fusion.h"

namespace fusee {

/// A formula whose buffers are still the ids of stored nodes.
struct FusedFormula {
  Formula formula;
  /// The nodes that it computes, operands first. One may be there more than once.
  std::vector<NodeId> nodes;
};

/// The element of `id` at the row-major `position`: a load if it is stored, unless it is `root`, which is being
/// computed. Where `root` is an epilogue, its contraction becomes the accumulator.
FusedFormula element_formula(const Graph& graph, const Fusion& fusion, NodeId root, NodeId id, const Dim& position);

}  // namespace fusee
