#include "graph/builder.h"

#include <algorithm>

#include "graph/data_sizes.h"
#include "graph/infer.h"
#include "graph/value.h"
#include "graph/verify.h"
#include "graph/view.h"
#include "support/error.h"
#include "support/hash.h"

namespace fusee {

Dim Builder::symbol(std::string name, int64_t hint, Symbol::Kind kind) {
  symbols_.push_back({std::move(name), hint, kind});
  return Dim::symbol(static_cast<int>(symbols_.size()) - 1);
}

Value Builder::parameter(std::string name, Type type, bool frozen) {
  return add(op::Parameter{static_cast<int>(parameters_.size()), std::move(name), std::move(type), frozen});
}

Value Builder::add(Op op, std::span<const Value> operands) {
  if (body_ == kNoLoop) return insert(std::move(op), operands);
  const std::vector<Value> tied = tied_to_body(op, {operands.begin(), operands.end()});
  return insert(std::move(op), tied);
}

std::vector<Value> Builder::tied_to_body(const Op& op, std::vector<Value> operands) {
  if (std::holds_alternative<op::Loop>(op) && operands.size() == 1) operands.emplace_back(this, body_);
  if (is_control(op)) return operands;
  int depth = 0;
  for (const Value& operand : operands) depth = std::max(depth, nesting_.depth(nesting_.loop_of(operand.id())));
  const auto capture = [&](Value& x, NodeId loop) { x = insert(op::Capture{}, std::array{x, Value(this, loop)}); };

  if (std::holds_alternative<op::View>(op)) {
    // Whether a view stays inside its operand is checked where the view is, so that must be where it is used.
    const bool needs_check = has_phases_ && depth < nesting_.depth(body_) && !operands[0].node().is<op::Constant>() &&
                             !is_reshape(std::get<op::View>(op), operands[0].type().numel()) &&
                             has_data_requirement(op, operands[0].node(), symbols_);
    if (needs_check) capture(operands[0], body_);
    return operands;
  }
  if (depth < nesting_.depth(body_) && operands.size() > 1 && may_fault(op, operands[0].dtype())) {
    const Scalar zero = int64_t{0};
    if (!std::holds_alternative<op::Elementwise>(op) || constant_value(operands[1]).value_or(zero) == zero) {
      capture(operands[1], body_);
      return operands;
    }
  }
  const auto varying = std::ranges::find_if(operands, [&](Value x) { return nesting_.varies(x.id()); });
  for (NodeId loop = body_; varying != operands.end() && depth < nesting_.depth(loop); loop = nesting_[loop].outer) {
    if (nodes_[loop].as<op::Loop>()->trips != Dim(1)) continue;
    capture(*varying, loop);
    break;
  }
  return operands;
}

Value Builder::insert(Op&& op, std::span<const Value> operands) {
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
  const Node& node = nodes_.emplace_back(Node{std::move(op), std::move(ids), std::move(type), origin_});
  try {
    if (nesting_.size() > 0 || is_control(node.op)) nesting();
  } catch (const Error&) {
    nodes_.pop_back();
    throw;
  }
  if (needs_phase(node)) {
    has_phases_ = true;
    for (const int symbol : symbols_defined_by(node.op)) symbols_[symbol].kind = Symbol::Kind::kFromData;
  }
  if (!is_unique(node.op)) interned_.emplace(hash, id);
  return {this, id};
}

const Nesting& Builder::nesting() {
  while (nesting_.size() < size()) nesting_.add(nodes_[nesting_.size()]);
  return nesting_;
}

void Builder::output(std::string name, Value value) {
  invariant(value && &value.builder() == this, "an output belongs to another graph");
  outputs_.push_back({std::move(name), value.id()});
}

std::vector<bool> Builder::live_nodes() const {
  std::vector<bool> live(size());
  for (const NodeId id : parameters_) live[id] = true;
  for (const Output& output : outputs_) live[output.node] = true;
  for (NodeId id = size(); id-- > 0;) {
    if (nodes_[id].is<op::Assert>()) {
      // It goes with its loop, which may be unused, or left unfinished by an importer.
      const NodeId loop = nesting_.loop_of(id);
      live[id] = live[id] || loop == kNoLoop || (nesting_[loop].end >= 0 && live[nesting_[loop].end]);
    }
    if (!live[id]) continue;
    for (const NodeId operand : nodes_[id].operands) live[operand] = true;
    if (!has_phases_) continue;
    for (const int symbol : symbols_used_by(nodes_[id])) {
      if (const std::optional<NodeId> definition = nesting_.definition_of(symbol)) live[*definition] = true;
    }
  }
  return live;
}

Graph Builder::finish(std::string name) {
  const std::vector<bool> live = live_nodes();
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
