#include "schedule/carrying.h"

#include <utility>

#include "graph/data_sizes.h"
#include "schedule/fusion.h"

namespace fusee {
namespace {

/// Plans the Carrying. A state aliases the buffer of its final value, so nothing is copied when a loop ends.
class Carrier {
 public:
  Carrier(const Graph& graph, const Nesting& nesting, BufferId first_copy)
      : graph_(graph), nesting_(nesting), first_copy_(first_copy), uses_(count_uses(graph)) {}

  Carrying plan() {
    for (NodeId id = 0; id < graph_.size(); ++id) {
      if (!needs_phase(graph_[id])) continue;
      for (NodeId loop = nesting_.loop_of(id); loop != kNoLoop; loop = nesting_[loop].outer)
        result_.loops[loop].has_phases = true;
    }
    for (NodeId id = 0; id < graph_.size(); ++id) {
      if (graph_[id].is<op::Loop>()) add_loop(id);
    }
    for (const auto& entry : result_.aliases) shorten(entry.first);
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
        result_.aliases[value] = result;
      } else {
        result_.aliases[copy(without_reshapes(graph_, value), value, loop.after_trip, true)] = result;
      }
    }
    Copies updates;
    for (size_t i = 2; i < end.operands.size(); i += 2) {
      const NodeId state = end.operands[i];
      const NodeId next = without_reshapes(graph_, end.operands[i + 1]);
      if (!takes_over_first_value(state, id)) start(state, loop);
      if (next == state || computes_in_place(state, next, id)) continue;
      const NodeId like = end.operands[i + 1];
      result_.aliases[copy(is_state(next, id) ? copy(next, like, loop.after_trip) : next, like, updates)] = state;
    }
    loop.after_trip.insert(loop.after_trip.end(), updates.begin(), updates.end());
    // A loop without steps would be dropped, and its sizes with it.
    if (loop.has_phases) copy(id, id, loop.after_trip);
  }

  /// A state whose shape changes has no type before its loop begins, so a copy writes its first value.
  void start(NodeId state, Carrying::Loop& loop) {
    const NodeId first = graph_[state].operands[0];
    if (!needs_phase(graph_[state])) return loop.started.push_back(state);
    result_.aliases[copy(without_reshapes(graph_, first), first, loop.before)] = state;
  }

  bool is_state(NodeId id, NodeId loop) const { return graph_[id].is<op::State>() && nesting_.loop_of(id) == loop; }

  /// Returns the target, which has the type of the node `like`.
  BufferId copy(BufferId source, NodeId like, Copies& copies, bool stacks = false) {
    const BufferId target = first_copy_ + static_cast<int>(result_.copies.size());
    result_.copies.push_back(like);
    copies.push_back({source, target, &graph_[like].type, stacks});
    return target;
  }

  /// The buffer from which the runtime reads a loop's condition. A state is copied, since the runtime reads the
  /// condition after the states are updated. An input is copied too, so that only kernels read inputs and the steps
  /// show which are used.
  BufferId condition(NodeId id, NodeId loop, Copies& copies) {
    if (is_always(graph_[id])) return kNoBuffer;
    const NodeId source = without_reshapes(graph_, id);
    return is_state(source, loop) || graph_[source].is<op::Parameter>() ? copy(source, id, copies) : source;
  }

  /// Tries to let the state reuse the memory of its first value, an earlier loop's result, as the second side of a
  /// branch does.
  bool takes_over_first_value(NodeId state, NodeId loop) {
    const NodeId first = graph_[state].operands[0];
    return graph_[first].is<op::Final>() && uses_[first] == 1 && nesting_.loop_of(first) == nesting_[loop].outer &&
           result_.aliases.emplace(first, state).second;
  }

  /// Tries to compute `next` directly in the state's memory. That is possible if the body does not read the state, as
  /// in a branch, only scatters into it, as into a cache, or appends to it.
  bool computes_in_place(NodeId state, NodeId next, NodeId loop) {
    const int reads = uses_[state] - (result_.aliases.contains(state) ? 2 : 1);
    const bool appends = appends_to(next, state);
    const bool is_free = reads == 0 || appends || (reads == 1 && only_updates(next, state));
    const bool in_place = is_free && nesting_.loop_of(next) == loop && next != loop && !is_state(next, loop) &&
                          result_.aliases.emplace(next, state).second;
    if (in_place && appends) result_.appends.insert(next);
    return in_place;
  }

  /// Whether `id` is the state with more rows. Writing those leaves the state's own rows as they are.
  bool appends_to(NodeId id, NodeId state) const {
    const auto* joined = graph_[id].as<op::Concat>();
    return joined && graph_[id].operands[0] == state && needs_phase(graph_[state]) &&
           numel(std::span(graph_[id].type.shape).first(joined->axis)) == 1;
  }

  /// Whether `id` is a scatter into the state, by way of reshapes that nothing else uses.
  bool only_updates(NodeId id, NodeId state) const {
    if (!graph_[id].is<op::Scatter>() || updated_by(graph_, id) != state) return false;
    for (NodeId base = graph_[id].operands[0]; base != state; base = graph_[base].operands[0]) {
      if (uses_[base] != 1) return false;
    }
    return true;
  }

  /// Path compression: points every alias on the way from `buffer` directly at the owner of the memory.
  void shorten(BufferId buffer) {
    BufferId last = buffer;
    while (result_.aliases.contains(last)) last = result_.aliases.at(last);
    while (buffer != last) buffer = std::exchange(result_.aliases.at(buffer), last);
  }

  const Graph& graph_;
  const Nesting& nesting_;
  BufferId first_copy_;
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

Carrying plan_carrying(const Graph& graph, const Nesting& nesting, BufferId first_copy) {
  return Carrier(graph, nesting, first_copy).plan();
}

}  // namespace fusee
