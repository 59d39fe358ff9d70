// One entry of a pipeline of passes. compiler/lower.cpp runs the portable passes, and then those of the back end.
#pragma once

#include <string_view>

#include "graph/graph.h"

namespace fusee {

struct Pass {
  std::string_view name;
  Graph (*run)(const Graph&);
  /// The pass is skipped for a graph that has no such node. Null for a pass that every graph needs.
  bool (*needed_by)(const Node&) = nullptr;
};

template <class... Ops>
bool is_any(const Node& node) {
  return (node.is<Ops>() || ...);
}

}  // namespace fusee
