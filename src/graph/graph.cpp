#include "graph/graph.h"

namespace fusee {

std::string to_string(const Origin& origin) {
  if (origin.op.empty() || origin.module.empty()) return origin.op + origin.module;
  return origin.op + " in " + origin.module;
}

std::vector<int> count_uses(const Graph& graph) {
  std::vector<int> uses(graph.size());
  for (const Node& node : graph.nodes) {
    for (const NodeId operand : node.operands) ++uses[operand];
  }
  for (const Output& output : graph.outputs) ++uses[output.node];
  return uses;
}

}  // namespace fusee
