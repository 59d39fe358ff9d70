// Buffer assignment: decides which buffers share memory, and where each lies, for a plan that may have loops.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "schedule/grouping.h"

namespace fusee {

/// The steps during which the memory of a buffer, and of those that alias it, is in use.
struct BufferLifetime {
  Location::Space space;
  Dim bytes;
  size_t first_step = 0;
  size_t last_step = 0;
};

struct BufferAssignment {
  /// By BufferId. A buffer that a kernel uses and that has none only passes rows between that kernel's stages, and
  /// lies in the thread's scratch.
  std::vector<std::optional<Location>> locations;
  std::vector<std::vector<BufferId>> used;  ///< By each step, in the order in which its kernel mentions them.
  std::vector<Dim> slot_bytes;
  std::vector<BufferLifetime> lifetimes;
};

/// Buffers share memory in four ways:
///  - a loop's state lies where its final value is wanted, as the grouping says;
///  - what a scatter starts from is computed straight into its result, unless something reads it later;
///  - each of `aliases` holds. Where writing the output would spoil the input too early, or before a step that can
///    fail, it is computed elsewhere, and a copy is added to the end of the grouping;
///  - intermediates that are never alive together share a slot of the arena.
BufferAssignment assign_buffers(Grouping& grouping, const Graph& graph, std::span<const OutputAlias> aliases,
                                const Backend& backend);

}  // namespace fusee
