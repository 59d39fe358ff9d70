// The loops that compute a stored node, and the choice of how to split them into rows and columns.
#pragma once

#include <optional>
#include <vector>

#include "graph/graph.h"
#include "schedule/backend.h"
#include "schedule/fusion.h"
#include "schedule/kernel.h"

namespace fusee {

/// A stage before its elements are divided into rows and columns: its positions are in kFlat.
struct LoopNest {
  Stage stage;
  Dim elements;               ///< The extent of kFlat.
  std::optional<Dim> rows;    ///< Fixed for a reduction, as each row has one result.
  Dim target_offset = 0;      ///< In elements. It is kept out of the kernel so that a concat's pieces share code.
  bool whole = true;          ///< Whether it writes all of its buffer, in order.
  std::vector<NodeId> nodes;  ///< As in FusedFormula.

  NodeId target() const { return stage.store.target.buffer; }
};

/// The nests that compute the stored node `id`, which has no contraction. For a state, its first value.
std::vector<LoopNest> loop_nests(const Graph& graph, const Fusion& fusion, NodeId id, const Backend& backend);

/// The nest that copies one buffer of `type` into another.
LoopNest copy_nest(const Type& type, BufferId source, BufferId target);

/// The nest as a stage of a kernel with so many rows, if its elements divide evenly.
std::optional<Stage> split_into_rows(const LoopNest& nest, const Dim& rows);

/// The split that is cheapest for the nest alone: long rows, along which loads are contiguous.
RowLoops best_split(const LoopNest& nest, const Backend& backend);

}  // namespace fusee
