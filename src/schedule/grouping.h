#pragma once

#include <unordered_map>
#include <vector>

#include "graph/graph.h"
#include "plan/plan.h"
#include "schedule/cost_model.h"
#include "schedule/kernel.h"
#include "schedule/pair.h"

namespace fusee {

/// A kernel and what it runs on. Its buffers are still global ids: a stored node's own, or from the graph's size on,
/// an output that needed a copy, and after those the targets of the loops' copies.
struct Launch {
  Kernel kernel;
  std::vector<int> writes;
  Dim target_offset = 0;      ///< Elements to add to the address of what it writes.
  std::vector<NodeId> nodes;  ///< As in Lowered.
};

/// A plan's Loop, whose locations are still global ids, or negative for none.
struct LaunchLoop {
  int begin = 0;
  int end = 0;
  Dim trips;
  int index = 0;
  int first_condition = -1;
  int next_condition = -1;
  std::vector<Loop::Cursor> cursors;
};

struct Grouping {
  std::vector<Launch> launches;  ///< In an order in which they can run.
  std::vector<int> outputs;      ///< The buffer of each of the graph's outputs.
  std::vector<Pair> pairs;
  std::vector<LaunchLoop> loops;  ///< In a plan's order.
  // As in Carrying.
  std::vector<Type> target_types;
  std::unordered_map<int, int> homes;
};

/// Divides a graph into kernels. A reduction can share one with the neighbours that need only the same row, as in a
/// norm or a softmax, and so can siblings that read one input.
Grouping group_into_kernels(const Graph& graph, const CostModel& costs, const FusionPolicy& policy);

/// For a stage's `position` in a buffer of `row_length` elements a row: the position within the stage's own row,
/// if it provably stays in that row.
std::optional<Dim> within_row(const Dim& position, const Dim& rows, const Dim& row_length);

/// The elements that a stage writes for each row.
inline Dim row_length(const Stage& stage) { return stage.kind == Stage::Kind::kReduce ? 1 : stage.columns; }

}  // namespace fusee
