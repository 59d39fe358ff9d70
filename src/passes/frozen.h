#pragma once

#include <vector>

#include "graph/graph.h"

namespace fusee {

/// For each node, whether it is the same on every call: it depends on no symbol, no loop and no parameter but frozen
/// ones. In a graph with no frozen parameter, where nothing is prepared, none is.
std::vector<bool> frozen_nodes(const Graph& graph);

}  // namespace fusee
