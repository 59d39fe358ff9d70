#pragma once

#include "graph/graph.h"
#include "schedule/kernel.h"

// Scatter and sort, whose data decides where they write. Each is a kernel of its own, with its operands in memory.
namespace fusee {

inline bool is_reordering(const Node& node) { return node.is<op::Scatter>() || node.is<op::Sort>(); }

/// Its buffers are the ids of stored nodes: the node's own, and its operands' without their reshapes.
Kernel reordering_kernel(const Graph& graph, NodeId id);

}  // namespace fusee
