#include "passes/rewrite.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>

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

Origin merged_origin(Value old, std::initializer_list<Value> kept) {
  // Walks back from all the values at once, latest node first, until only nodes that are kept are left.
  std::map<NodeId, bool> is_kept{{old.id(), false}};
  for (const Value value : kept) {
    if (value) is_kept[value.id()] = true;
  }
  std::vector<std::string_view> ops;
  while (!std::ranges::all_of(is_kept, [](const auto& entry) { return entry.second; })) {
    const auto latest = is_kept.extract(std::prev(is_kept.end()));
    const Node& node = old.builder().node(latest.key());
    for (const NodeId operand : node.operands) is_kept[operand] |= latest.mapped();
    if (latest.mapped() || node.operands.empty() || node.is<op::View>() || node.origin.op.empty()) continue;
    std::erase(ops, node.origin.op);
    ops.insert(ops.begin(), node.origin.op);
  }
  return {fmt::format("{}", fmt::join(ops, kOpSeparator)), old.node().origin.module};
}

op::View as_view(const Node& x) {
  const auto* strided = x.as<op::View>();
  return strided ? *strided : op::View{x.type.shape, dense_strides(x.type.shape)};
}

}  // namespace fusee
