#include "schedule/phases.h"

#include <algorithm>
#include <unordered_set>

#include "graph/verify.h"

namespace fusee {
namespace {

class PhasePlanner {
 public:
  PhasePlanner(const Grouping& grouping, const Graph& graph, const BufferAssignment& buffers)
      : grouping_(grouping), graph_(graph), buffers_(buffers) {
    for (const LaunchLoop& loop : grouping.loops) {
      for (const Loop::Cursor& cursor : loop.cursors) rows_.insert(grouping.launches[cursor.step].writes[0]);
    }
    for (const LaunchPhase& each : grouping.phases) {
      if (each.phase.then == Phase::Then::kBeginLoop) loops_with_phases_.insert(each.node);
    }
  }

  Phase complete(const LaunchPhase& given, int begin) const {
    Phase phase = given.phase;
    // Assigning buffers may have added steps at the end.
    if (&given == &grouping_.phases.back()) phase.end = static_cast<int>(grouping_.launches.size());
    for (int step = begin; step < phase.end; ++step) {
      for (const BufferId id : buffers_.used[step]) add_need(phase, id);
    }
    for (const LaunchLoop& loop : grouping_.loops) {
      const bool is_next = phase.then == Phase::Then::kBeginLoop && loop.index == given.node;
      const bool is_inside = loop.begin >= begin && loop.begin < phase.end && !loops_with_phases_.contains(loop.index);
      if (is_next) phase.loop = static_cast<int>(&loop - grouping_.loops.data());
      if (is_next || is_inside) add_need(phase, loop.index);
    }
    if (phase.then == Phase::Then::kReadSizes) phase.source = buffers_.locations[given.node].value();
    return phase;
  }

 private:
  void add_need(Phase& phase, BufferId id) const {
    const std::optional<Location>& location = buffers_.locations[id];
    if (!location || location->space == Location::Space::kInput) return;
    const Dim bytes = grouping_.type_of(graph_, rows_.contains(id) ? grouping_.aliases.at(id) : id).bytes();
    const auto is_this = [&](const Phase::Need& need) {
      return need.location.space == location->space && need.location.index == location->index && need.bytes == bytes;
    };
    if (std::ranges::none_of(phase.needs, is_this)) phase.needs.push_back({*location, bytes});
  }

  const Grouping& grouping_;
  const Graph& graph_;
  const BufferAssignment& buffers_;
  std::unordered_set<BufferId> rows_;  ///< The buffers that are one row of a stack, which needs memory for all.
  std::unordered_set<NodeId> loops_with_phases_;
};

}  // namespace

std::vector<Phase> plan_phases(const Grouping& grouping, const Graph& graph, const BufferAssignment& buffers) {
  std::vector<Phase> phases;
  if (grouping.phases.empty()) return phases;
  const PhasePlanner planner(grouping, graph, buffers);
  for (const LaunchPhase& each : grouping.phases)
    phases.push_back(planner.complete(each, phases.empty() ? 0 : phases.back().end));
  return phases;
}

bool fits_hints(const Graph& graph, std::span<const NodeId> nodes) {
  const std::vector<int64_t> hints = hints_of(graph.symbols);
  const auto fits = [&](NodeId id) {
    return std::ranges::all_of(data_requirements(graph, id), [&](const Requirement& r) { return r.holds(hints); });
  };
  for (const NodeId id : nodes) {
    if (!fits(id)) return false;
    // Each piece of a concat has a kernel of its own, whose nodes hold the piece unless it is in memory.
    if (graph[id].is<op::Concat>()) continue;
    for (NodeId source : graph[id].operands) {
      for (; graph[source].is<op::View>(); source = graph[source].operands[0]) {
        if (!fits(source)) return false;
      }
      if (!fits(source)) return false;
    }
  }
  return true;
}

}  // namespace fusee
