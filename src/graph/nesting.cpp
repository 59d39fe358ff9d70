#include "graph/nesting.h"

#include <algorithm>
#include <numeric>

#include "graph/data_sizes.h"
#include "support/error.h"

namespace fusee {

Nesting::Nesting(const Graph& graph) {
  if (!has_loops(graph)) return;
  for (const Node& node : graph.nodes) add(node);
}

void Nesting::add(const Node& node) {
  const bool result = node.is<op::Final>() || node.is<op::Stacked>();
  Place place{&node, kNoLoop, node.is<op::Loop>() || (node.is<op::Parameter>() && !node.as<op::Parameter>()->frozen)};
  for (size_t i = 0; i < node.operands.size(); ++i) {
    require(at(node.operands[i]).is<op::Repeat>() == (result && i == 0),
            "a repeat is the first operand of each final and stacked, and of nothing else");
    require(!at(node.operands[i]).is<op::Assert>(), "an assert is the operand of nothing");
    place.varies |= varies(node.operands[i]) && !(node.is<op::Capture>() && i == 1);
  }
  place.varies |= !definitions_for(node).empty();
  const std::vector<int> defined = symbols_defined_by(node.op);
  for (const int symbol : defined)
    require(!definitions_.contains(symbol) && std::ranges::count(defined, symbol) == 1, "it defines a size again");
  if (result) {
    place.loop = add_result(node);
  } else if (node.is<op::Loop>()) {
    place.loop = begin_loop(node);
  } else if (node.is<op::Repeat>()) {
    place.loop = end_loop(node);
  } else if (node.is<op::State>()) {
    place.loop = own_loop(node, 1);
    require(loop_of(node.operands[0]) != place.loop, "the first value of a state depends on its own loop");
    loops_.at(place.loop).states.push_back(size());
  } else {
    place.loop = node.is<op::Capture>() ? own_loop(node, 1) : innermost_loop(node);
  }
  for (const int symbol : defined) definitions_[symbol] = size();
  places_.push_back(place);
}

std::optional<NodeId> Nesting::definition_of(int symbol) const {
  const auto found = definitions_.find(symbol);
  return found == definitions_.end() ? std::nullopt : std::optional(found->second);
}

std::vector<NodeId> Nesting::definitions_for(const Node& node) const {
  std::vector<NodeId> found;
  if (definitions_.empty()) return found;
  for (const int symbol : symbols_used_by(node)) {
    if (const std::optional<NodeId> definition = definition_of(symbol)) found.push_back(*definition);
  }
  return found;
}

bool Nesting::encloses(NodeId loop, NodeId inner) const {
  while (inner > loop) inner = loops_.at(inner).outer;
  return inner == loop;
}

NodeId Nesting::innermost_loop(const Node& node) const {
  // An inner loop has a larger id than the loops around it.
  NodeId innermost = kNoLoop;
  std::vector<NodeId> sources = definitions_for(node);
  sources.insert(sources.end(), node.operands.begin(), node.operands.end());
  for (const NodeId source : sources) innermost = std::max(innermost, loop_of(source));
  for (const NodeId source : sources) {
    const NodeId loop = loop_of(source);
    require(loop == kNoLoop || loops_.at(loop).end < 0,
            "it uses a value from the body of a loop that has ended; only a final or a stacked can");
    require(encloses(loop, innermost), "it uses values from two loops, of which neither is inside the other");
  }
  return innermost;
}

/// The op::Loop that the node has as this operand. Checks that no other operand is in a deeper loop.
NodeId Nesting::own_loop(const Node& node, size_t operand) const {
  const NodeId loop = node.operands[operand];
  require(at(loop).is<op::Loop>(), "its operand {} is no loop", operand);
  require(innermost_loop(node) == loop, "it uses a value from the body of a loop inside its own");
  return loop;
}

NodeId Nesting::begin_loop(const Node& node) {
  const NodeId outer = node.operands.size() == 2 ? own_loop(node, 1) : kNoLoop;
  require(innermost_loop(node) == outer, "a loop inside another names that one as its second operand");
  require(depth(outer) < kMaxLoopDepth, "loops are nested more than {} deep", kMaxLoopDepth);
  loops_.emplace(size(), Loop{outer, depth(outer) + 1});
  return size();
}

NodeId Nesting::end_loop(const Node& node) {
  Loop& loop = loops_.at(own_loop(node, 0));
  std::vector<NodeId> listed;
  for (size_t i = 2; i < node.operands.size(); i += 2) listed.push_back(node.operands[i]);
  std::ranges::sort(listed);
  require(listed == loop.states, "it does not list each state of its loop once");
  for (size_t i = 2; i < node.operands.size(); i += 2) {
    const Node& state = at(node.operands[i]);
    Shape next = at(node.operands[i + 1]).type.shape;
    for (const int axis : state.as<op::State>()->axes) next[axis] = state.type.shape[axis];
    require(next == state.type.shape, "a state changes its type");
  }
  loop.end = size();
  return loop.outer;
}

NodeId Nesting::add_result(const Node& node) {
  const Node& end = at(node.operands[0]);
  const NodeId id = end.operands[0];
  const NodeId value = node.operands[1];
  Loop& loop = loops_.at(id);
  require(loop.outer == kNoLoop || loops_.at(loop.outer).end < 0, "the loop around its own has ended");
  if (const auto* stacked = node.as<op::Stacked>()) {
    require(value < loop.end && encloses(loop_of(value), id), "its value is not one that its loop has at its end");
    require(at(id).as<op::Loop>()->trips == stacked->trips && is_always(at(at(id).operands[0])) &&
                is_always(at(end.operands[1])),
            "its loop must have the same trips, and the constant true for both conditions");
  } else {
    require(at(value).is<op::State>() && loop_of(value) == id, "its value is no state of its loop");
    require(at(value).as<op::State>()->axes == node.as<op::Final>()->axes, "it must have the axes of its state");
  }
  for (const NodeId definition : definitions_for(node))
    require(encloses(loop_of(definition), loop.outer), "its type has a size that exists only inside its loop");
  loop.results.push_back(size());
  return loop.outer;
}

std::vector<NodeId> Nesting::running_order(const Graph& graph) const {
  std::vector<NodeId> order;
  if (loops_.empty()) {
    order.resize(graph.size());
    std::iota(order.begin(), order.end(), 0);
    return order;
  }
  std::unordered_map<NodeId, std::vector<NodeId>> bodies;
  for (NodeId id = 0; id < graph.size(); ++id) {
    std::vector<NodeId>& list = loop_of(id) == kNoLoop ? order : bodies[loop_of(id)];
    if (graph[id].is<op::Repeat>()) {
      const auto body = bodies.extract(graph[id].operands[0]);
      list.insert(list.end(), body.mapped().begin(), body.mapped().end());
    }
    list.push_back(id);
  }
  return order;
}

bool has_loops(const Graph& graph) {
  return std::ranges::any_of(graph.nodes, [](const Node& node) { return is_control(node.op); });
}

bool is_always(const Node& condition) {
  const auto* constant = condition.as<op::Constant>();
  return constant != nullptr && constant->value != Scalar(int64_t{0});
}

}  // namespace fusee
