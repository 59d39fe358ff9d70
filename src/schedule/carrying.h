// Decides how values get into a graph's loops, from trip to trip, and out again.
#pragma once

#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "graph/nesting.h"
#include "schedule/formula.h"

namespace fusee {

/// The copies and aliases that carry values through a graph's loops. They depend only on the graph, so their buffers
/// are the same in every schedule.
struct Carrying {
  struct Copy {
    BufferId source = 0;
    BufferId target = 0;
    const Type* type = nullptr;
    bool stacks = false;  ///< Whether the target is, on each trip, the next row of the buffer that it aliases.
  };

  struct Loop {
    std::vector<NodeId> started;  ///< The states whose first value must be written.
    std::vector<Copy> before;
    std::vector<Copy> after_trip;  ///< These must run in order.
    BufferId first_condition = kNoBuffer;
    BufferId next_condition = kNoBuffer;
    bool has_phases = false;  ///< Whether sizes are read, changed or checked on its trips.
  };

  std::unordered_map<NodeId, Loop> loops;
  /// Each copy's target is a new buffer, numbered from `first_copy`. These are the nodes whose types they have.
  std::vector<NodeId> copies;
  /// For a buffer that aliases another, the buffer that owns the memory.
  std::unordered_map<BufferId, BufferId> aliases;
  /// The concats that lengthen a state in its own memory, where their first piece already lies.
  std::unordered_set<NodeId> appends;
};

/// The graph with each op::Capture as a view of all of its operand. The nodes keep their ids.
Graph with_captures_as_views(Graph graph);

/// `graph` has its captures as views, and `nesting` is that of the original.
Carrying plan_carrying(const Graph& graph, const Nesting& nesting, BufferId first_copy);

}  // namespace fusee
