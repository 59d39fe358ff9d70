#include "passes/rewrite.h"

#include "support/error.h"

namespace fusee {

Value Site::copy() const {
  const auto* strided = node.as<op::View>();
  return strided ? view(operands[0], *strided) : builder.add(node.op, operands);
}

Graph rewrite(const Graph& graph, const std::function<Value(const Site&)>& rule,
              const std::function<Value(size_t, Value)>& output) {
  Builder builder(graph.symbols);
  std::vector<Value> values;
  values.reserve(graph.size());
  for (NodeId id = 0; id < graph.size(); ++id) {
    Site site{id, graph[id], builder, {}};
    for (const NodeId operand : site.node.operands) site.operands.push_back(values[operand]);
    builder.set_origin(site.node.origin);
    const Value replacement = rule(site);
    values.push_back(replacement ? replacement : site.copy());
    invariant(values.back().type() == site.node.type, "a pass changed a node's type");
  }
  for (size_t i = 0; i < graph.outputs.size(); ++i) {
    const Value value = values[graph.outputs[i].node];
    builder.output(graph.outputs[i].name, output ? output(i, value) : value);
  }
  return builder.finish(graph.name);
}

op::View as_view(const Node& x) {
  const auto* strided = x.as<op::View>();
  return strided ? *strided : op::View{x.type.shape, dense_strides(x.type.shape)};
}

}  // namespace fusee
