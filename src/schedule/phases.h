// Completes the phases of a plan whose sizes come from data, once its buffers have their locations.
#pragma once

#include <vector>

#include "schedule/buffers.h"

namespace fusee {

/// The grouping's phases, each with the memory that its steps and loops use.
std::vector<Phase> plan_phases(const Grouping& grouping, const Graph& graph, const BufferAssignment& buffers);

/// Whether the requirements of these nodes, and of the views that they read, hold at the hints. The hints of sizes from
/// data are guesses that may contradict each other, and a kernel may be timed only if they do not.
bool fits_hints(const Graph& graph, std::span<const NodeId> nodes);

}  // namespace fusee
