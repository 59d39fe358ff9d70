#pragma once

#include <vector>

#include "graph/graph.h"
#include "schedule/fusion.h"
#include "schedule/kernel.h"
#include "schedule/lower.h"

namespace fusee {

/// Matmul, convolution and attention.
bool is_contraction(const Node& node);

/// The nodes that a contraction reads in memory. Each is what an operand views, where the kernel can follow the view's
/// strides, and else the operand itself. An attention's mask is not among them.
std::vector<NodeId> contraction_sources(const Graph& graph, NodeId id);

/// The kernel that computes the stored node `root`, which has a contraction. It has no config yet, and its buffers are
/// the ids of stored nodes. The nodes that it computes are added to `nodes`.
Kernel contraction_kernel(const Graph& graph, const Fusion& fusion, NodeId root, std::vector<NodeId>& nodes);

}  // namespace fusee
