// Finds the nodes that depend only on frozen parameters, and so can be computed once for a set of weights.
#pragma once

#include <vector>

#include "graph/graph.h"

namespace fusee {

/// For each node, whether its value is the same on every call: it depends on no symbol, on no loop, and only on frozen
/// parameters. In a graph without frozen parameters nothing is prepared, so all are false.
std::vector<bool> frozen_nodes(const Graph& graph);

}  // namespace fusee
