// Fusion: decides which nodes are stored in a buffer, and which are computed inside the kernels that use them.
#pragma once

#include <span>
#include <vector>

#include "graph/nesting.h"
#include "schedule/backend.h"
#include "schedule/candidate.h"

namespace fusee {

/// Which nodes get a buffer. Every other node is computed wherever it is used.
struct Fusion {
  std::vector<bool> stored;
  /// For a stored node, the matmul or convolution that it is the epilogue of (perhaps itself), or -1.
  std::vector<NodeId> contraction;
  /// The fusion decisions, except those between the elementwise steps of one source op.
  std::vector<FusionCandidate> candidates;
};

/// Decides by legality, then by the policy's verdicts, then by the cost model. `results` are stored in any case, and
/// so is all that passes into or out of a loop.
Fusion choose_fusion(const Graph& graph, const Nesting& nesting, std::span<const NodeId> results,
                     const Backend& backend, const FusionPolicy& policy);

/// Whether the node is a scatter or a sort, whose data decides where it writes. Each has a kernel of its own.
inline bool is_reordering(const Node& node) { return is_any<op::Scatter, op::Sort>(node); }

/// The stored node that a scatter starts from, or kNoBuffer if its indices or updates are that node too.
BufferId updated_by(const Graph& graph, NodeId scatter);

/// The node whose elements `id` lists in the same order, under any reshapes.
NodeId without_reshapes(const Graph& graph, NodeId id);

}  // namespace fusee
