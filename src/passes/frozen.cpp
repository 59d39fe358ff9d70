#include "passes/frozen.h"

#include <algorithm>

#include "graph/builder.h"
#include "graph/data_sizes.h"
#include "passes/passes.h"
#include "support/overloaded.h"

namespace fusee {
namespace {

bool all_constant(const std::vector<Dim>& dims) { return std::ranges::all_of(dims, &Dim::is_constant); }

bool is_fixed(const Op& op) {
  const auto cases = Overloaded{
      [](const op::Parameter& p) { return p.frozen; },
      [](const op::Iota& i) { return all_constant({i.start, i.step}); },
      [](const op::View& v) { return v.offset.is_constant() && all_constant(v.strides); },
      [](const op::Pad& p) { return all_constant(p.before); },
      [](const op::Conv& c) { return std::ranges::all_of(c.window, &Dim::is_constant, &op::WindowAxis::before); },
      [](const op::Scatter& s) { return s.clears_to.value_or(0).is_constant(); },
      [](const op::Loop&) { return false; },
      [](const op::ReadSizes&) { return false; },
      [](const op::Assert&) { return false; },
      [](const auto&) { return true; },
  };
  return std::visit(cases, op);
}

/// The nodes that a graph may need although they are no operands on the way to an output.
std::vector<bool> phase_nodes(const Graph& graph) {
  std::vector<bool> found;
  for (const Node& node : graph.nodes) found.push_back(needs_phase(node));
  return found;
}

/// The frozen nodes that the rest of the graph reads. A view of one is left to the `run` graph, because it costs
/// nothing there, and storing it could take more memory than its operand. So are quantised weights.
std::vector<NodeId> worth_preparing(const Graph& graph) {
  const std::vector<bool> frozen = frozen_nodes(graph);
  std::vector<bool> read = phase_nodes(graph);
  for (const Output& output : graph.outputs) read[output.node] = true;
  std::vector<NodeId> nodes;
  for (NodeId id = graph.size(); id-- > 0;) {
    const Node& node = graph[id];
    if (!read[id]) continue;
    if (frozen[id] && !node.is<op::View>() && !node.is<op::Dequantize>() && !node.operands.empty()) {
      nodes.push_back(id);
    } else {
      for (const NodeId operand : node.operands) read[operand] = true;
    }
  }
  std::ranges::reverse(nodes);
  return nodes;
}

/// The part of `graph` that computes `outputs` from its parameters and from `given`, which become parameters too.
/// It also has the nodes that are marked as `needed`.
Graph extract(const Graph& graph, std::string name, const std::vector<Output>& given,
              const std::vector<Output>& outputs, std::vector<bool> needed) {
  Builder builder(graph.symbols);
  std::vector<Value> values(graph.size());
  for (const NodeId id : graph.parameters) values[id] = builder.add(graph[id].op);
  for (const Output& input : given) values[input.node] = builder.parameter(input.name, graph[input.node].type, true);

  for (const Output& output : outputs) needed[output.node] = true;
  for (NodeId id = graph.size(); id-- > 0;) {
    if (!needed[id] || values[id]) continue;
    for (const NodeId operand : graph[id].operands) needed[operand] = true;
  }
  for (NodeId id = 0; id < graph.size(); ++id) {
    if (!needed[id] || values[id]) continue;
    std::vector<Value> operands;
    for (const NodeId operand : graph[id].operands) operands.push_back(values[operand]);
    builder.set_origin(graph[id].origin);
    values[id] = builder.add(graph[id].op, operands);
  }
  for (const Output& output : outputs) builder.output(output.name, values[output.node]);
  return builder.finish(std::move(name));
}

}  // namespace

std::vector<bool> frozen_nodes(const Graph& graph) {
  std::vector<bool> frozen(graph.size());
  if (std::ranges::none_of(graph.parameters, [&](NodeId id) { return is_fixed(graph[id].op); })) return frozen;
  for (NodeId id = 0; id < graph.size(); ++id) {
    const Node& node = graph[id];
    frozen[id] = std::ranges::all_of(node.operands, [&](NodeId operand) { return frozen[operand]; }) &&
                 all_constant(node.type.shape) && is_fixed(node.op);
  }
  return frozen;
}

Graph thaw(Graph graph) {
  for (const NodeId id : graph.parameters) std::get<op::Parameter>(graph.nodes[id].op).frozen = false;
  return graph;
}

FrozenSplit split_frozen(const Graph& graph) {
  std::vector<Output> prepared;
  for (const NodeId id : worth_preparing(graph)) prepared.push_back({"prepared" + std::to_string(prepared.size()), id});
  return {extract(graph, "prepare", {}, prepared, std::vector<bool>(graph.size())),
          extract(graph, graph.name, prepared, graph.outputs, phase_nodes(graph))};
}

}  // namespace fusee
