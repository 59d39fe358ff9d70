// Grouping: divides a graph into kernels, once fusion has decided which nodes are stored.
#pragma once

#include <unordered_map>
#include <vector>

#include "graph/nesting.h"
#include "plan/plan.h"
#include "schedule/backend.h"
#include "schedule/candidate.h"

namespace fusee {

/// A kernel with its buffers, which becomes one step of the plan. The buffers still have the graph's numbering.
struct Launch {
  Kernel kernel;
  std::vector<BufferId> writes;  ///< Several only for RowLoops, one for each stage.
  Dim target_offset = 0;         ///< Elements to add to the address of what it writes.
  std::vector<NodeId> nodes;     ///< The nodes that it computes, operands first. A node may repeat.
  NodeId loop = kNoLoop;         ///< The innermost loop that contains it.

  bool may_fault(const Graph& graph) const;
};

/// A plan's Loop, with buffers in place of locations.
struct LaunchLoop {
  int begin = 0;
  int end = 0;
  Dim trips;
  BufferId index = 0;
  BufferId first_condition = kNoBuffer;
  BufferId next_condition = kNoBuffer;
  std::vector<Loop::Cursor> cursors;
};

/// A plan's Phase, without its needs.
struct LaunchPhase {
  Phase phase;
  NodeId node = 0;  ///< The op::ReadSizes or op::Loop that `phase.then` is for.
};

/// A buffer has the same number in every schedule of one graph. Each node has its own id. After those come the targets
/// of copies: two for each output, and then those of the loops.
struct Grouping {
  std::vector<Launch> launches;   ///< In an order in which they can run.
  std::vector<BufferId> outputs;  ///< The buffer of each of the graph's outputs.
  std::vector<FusionCandidate> candidates;
  std::vector<LaunchLoop> loops;  ///< In a plan's order.
  // As in Carrying.
  std::vector<NodeId> loop_copies;
  std::unordered_map<BufferId, BufferId> aliases;
  std::vector<LaunchPhase> phases;

  /// The copy's target for an output that is also an input or another output.
  static BufferId output_copy(const Graph& graph, int output) { return graph.size() + 2 * output; }
  /// The copy's target for an output that must alias an input, and cannot be computed in place.
  static BufferId alias_copy(const Graph& graph, int output) { return output_copy(graph, output) + 1; }
  static BufferId first_loop_copy(const Graph& graph) {
    return graph.size() + 2 * static_cast<int>(graph.outputs.size());
  }

  int buffer_count(const Graph& graph) const { return first_loop_copy(graph) + static_cast<int>(loop_copies.size()); }
  const Type& type_of(const Graph& graph, BufferId id) const;

  /// Removes the launches that write nothing, as after a back end has joined them to others, and renumbers the steps of
  /// the loops and phases.
  void remove_empty_launches();
};

/// Divides the graph into launches. A reduction can share a kernel with the neighbours that need only the same row, as
/// in a norm or a softmax, and so can siblings that read one input.
Grouping group_into_kernels(const Graph& graph, const Backend& backend, const FusionPolicy& policy);

}  // namespace fusee
