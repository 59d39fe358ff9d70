#include "schedule/carrying.h"

#include <utility>

#include "schedule/fusion.h"

namespace fusee {
namespace {

/// A state lies where its final value is wanted, so nothing is copied when a loop ends.
class Carrier {
 public:
  Carrier(const Graph& graph, const Nesting& nesting) : graph_(graph), nesting_(nesting), uses_(count_uses(graph)) {}

  Carrying plan() {
    for (NodeId id = 0; id < graph_.size(); ++id) {
      if (graph_[id].is<op::Loop>()) add_loop(id);
    }
    for (const auto& entry : result_.homes) shorten(entry.first);
    return std::move(result_);
  }

 private:
  using Copies = std::vector<Carrying::Copy>;

  void add_loop(NodeId id) {
    Carrying::Loop& loop = result_.loops[id];
    const Node& end = graph_[nesting_[id].end];
    loop.first_condition = condition(graph_[id].operands[0], id, loop.before);
    loop.next_condition = condition(end.operands[1], id, loop.after_trip);
    for (const NodeId result : nesting_[id].results) {
      const NodeId value = graph_[result].operands[1];
      if (graph_[result].is<op::Final>()) {
        result_.homes[value] = result;
      } else {
        result_.homes[copy(without_reshapes(graph_, value), graph_[value].type, loop.after_trip, true)] = result;
      }
    }
    Copies updates;
    for (size_t i = 2; i < end.operands.size(); i += 2) {
      const NodeId state = end.operands[i];
      const NodeId next = without_reshapes(graph_, end.operands[i + 1]);
      if (!takes_over_first_value(state, id)) loop.started.push_back(state);
      if (next == state || computes_in_place(state, next, id)) continue;
      const Type& type = graph_[state].type;
      result_.homes[copy(is_state(next, id) ? copy(next, type, loop.after_trip) : next, type, updates)] = state;
    }
    loop.after_trip.insert(loop.after_trip.end(), updates.begin(), updates.end());
  }

  bool is_state(NodeId id, NodeId loop) const { return graph_[id].is<op::State>() && nesting_.loop_of(id) == loop; }

  /// Returns the target.
  int copy(int source, const Type& type, Copies& copies, bool stacks = false) {
    const auto target = static_cast<int>(graph_.size() + graph_.outputs.size() + result_.target_types.size());
    result_.target_types.push_back(type);
    copies.push_back({source, target, &type, stacks});
    return target;
  }

  /// The runtime reads it after the states have moved on. Only kernels read inputs, so their steps show which are used.
  int condition(NodeId id, NodeId loop, Copies& copies) {
    if (is_always(graph_[id])) return Carrying::kNoBuffer;
    const NodeId source = without_reshapes(graph_, id);
    return is_state(source, loop) || graph_[source].is<op::Parameter>() ? copy(source, graph_[id].type, copies)
                                                                        : source;
  }

  /// As the second side of a branch does from the first.
  bool takes_over_first_value(NodeId state, NodeId loop) {
    const NodeId first = graph_[state].operands[0];
    return graph_[first].is<op::Final>() && uses_[first] == 1 && nesting_.loop_of(first) == nesting_[loop].outer &&
           result_.homes.emplace(first, state).second;
  }

  /// Possible where the body does not read the state, as in a branch.
  bool computes_in_place(NodeId state, NodeId next, NodeId loop) {
    const bool unread = uses_[state] == (result_.homes.contains(state) ? 2 : 1);
    return unread && nesting_.loop_of(next) == loop && next != loop && !is_state(next, loop) &&
           result_.homes.emplace(next, state).second;
  }

  /// Points all on the way from `buffer` at the last home.
  void shorten(int buffer) {
    int last = buffer;
    while (result_.homes.contains(last)) last = result_.homes.at(last);
    while (buffer != last) buffer = std::exchange(result_.homes.at(buffer), last);
  }

  const Graph& graph_;
  const Nesting& nesting_;
  std::vector<int> uses_;
  Carrying result_;
};

}  // namespace

Graph with_captures_as_views(Graph graph) {
  for (Node& node : graph.nodes) {
    if (!node.is<op::Capture>()) continue;
    node.op = op::View{node.type.shape, dense_strides(node.type.shape)};
    node.operands.pop_back();
  }
  return graph;
}

Carrying plan_carrying(const Graph& graph, const Nesting& nesting) { return Carrier(graph, nesting).plan(); }

}  // namespace fusee
