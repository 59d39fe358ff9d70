// Sizes from data: symbols that get their values from nodes of the graph, while it runs.
//
// An op::ReadSizes defines symbols from a tensor, and an op::State and its op::Final from the changing shape of a
// loop-carried value. What is required of such sizes cannot be checked before the run, so op::Assert nodes state it.
#pragma once

#include <set>
#include <vector>

#include "graph/graph.h"

namespace fusee {

/// The ids of the symbols that a node of this op defines.
std::vector<int> symbols_defined_by(const Op& op);
/// The ids of the other symbols in the node's type and attributes.
std::set<int> symbols_used_by(const Node& node);

/// Whether the node defines or checks sizes, which the runtime does between two phases of a plan.
bool needs_phase(const Node& node);
bool has_phases(const Graph& graph);

/// Afterwards an op::Assert states each of the size requirements (graph/verify.h) that depends on data. An assertion
/// that is the same on each trip of a counted loop stands before that loop.
Graph with_size_assertions(const Graph& graph);

}  // namespace fusee
