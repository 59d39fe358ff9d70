#pragma once

#include <unordered_map>
#include <vector>

#include "graph/nesting.h"

namespace fusee {

/// How values get into a graph's loops, from trip to trip, and out again. It follows from the graph alone, so its
/// buffers are the same in every schedule.
struct Carrying {
  static constexpr int kNoBuffer = -1;

  struct Copy {
    int source = 0;
    int target = 0;
    const Type* type = nullptr;
    bool stacks = false;  ///< Whether the target is the next row of its home on each trip.
  };

  struct Loop {
    std::vector<NodeId> started;  ///< The states whose first value must be written.
    std::vector<Copy> before;
    std::vector<Copy> after_trip;  ///< In this order.
    int first_condition = kNoBuffer;
    int next_condition = kNoBuffer;
  };

  std::unordered_map<NodeId, Loop> loops;
  /// Of the copies' targets, which are new buffers, numbered on from the graph's nodes and outputs.
  std::vector<Type> target_types;
  /// For a buffer that lies in another's memory, that one, which lies in its own.
  std::unordered_map<int, int> homes;
};

/// The graph with each op::Capture as a view of all of its operand. The nodes keep their ids.
Graph with_captures_as_views(Graph graph);

/// `graph` is such a one, and `nesting` that of the original.
Carrying plan_carrying(const Graph& graph, const Nesting& nesting);

}  // namespace fusee
