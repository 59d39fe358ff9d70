#include "graph/builder.h"

#include "graph/infer.h"
#include "support/error.h"
#include "support/hash.h"

namespace fusee {

Dim Builder::symbol(std::string name, int64_t hint) {
  symbols_.push_back({std::move(name), hint});
  return Dim::symbol(static_cast<int>(symbols_.size()) - 1);
}

Value Builder::parameter(std::string name, Type type, bool frozen) {
  return add(op::Parameter{static_cast<int>(parameters_.size()), std::move(name), std::move(type), frozen});
}

Value Builder::add(Op op, std::span<const Value> operands) {
  std::vector<NodeId> ids;
  std::vector<const Type*> types;
  uint64_t hash = hash_of(op);
  for (const Value& operand : operands) {
    invariant(operand && &operand.builder() == this, "an operand belongs to another graph");
    ids.push_back(operand.id());
    types.push_back(&operand.type());
    hash = hash_combine(hash, operand.id());
  }
  for (auto [entry, end] = interned_.equal_range(hash); entry != end; ++entry) {
    const Node& known = nodes_[entry->second];
    if (known.operands == ids && known.op == op) return {this, entry->second};
  }

  Type type = infer_type(op, types, symbols_);
  const NodeId id = size();
  if (const auto* parameter = std::get_if<op::Parameter>(&op)) {
    invariant(parameter->index == std::ssize(parameters_), "parameters are out of order");
    parameters_.push_back(id);
  }
  nodes_.push_back({std::move(op), std::move(ids), std::move(type), origin_});
  interned_.emplace(hash, id);
  return {this, id};
}

void Builder::output(std::string name, Value value) {
  invariant(value && &value.builder() == this, "an output belongs to another graph");
  outputs_.push_back({std::move(name), value.id()});
}

Graph Builder::finish(std::string name) {
  std::vector<bool> live(size());
  for (const NodeId id : parameters_) live[id] = true;
  for (const Output& output : outputs_) live[output.node] = true;
  for (NodeId id = size(); id-- > 0;) {
    if (!live[id]) continue;
    for (const NodeId operand : nodes_[id].operands) live[operand] = true;
  }

  Graph graph{std::move(name), std::move(symbols_), {}, std::move(parameters_), std::move(outputs_)};
  std::vector<NodeId> renumbered(size());
  for (NodeId id = 0; id < size(); ++id) {
    if (!live[id]) continue;
    renumbered[id] = graph.size();
    for (NodeId& operand : graph.nodes.emplace_back(std::move(nodes_[id])).operands) operand = renumbered[operand];
  }
  for (NodeId& id : graph.parameters) id = renumbered[id];
  for (Output& output : graph.outputs) output.node = renumbered[output.node];
  return graph;
}

}  // namespace fusee
