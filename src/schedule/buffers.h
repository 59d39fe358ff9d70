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
  /// Indexed by BufferId. A used buffer with no location only passes rows between the stages of one kernel, and lies in
  /// the thread's scratch.
  std::vector<std::optional<Location>> locations;
  /// The buffers of each step, in the order in which its kernel mentions them.
  std::vector<std::vector<BufferId>> used;
  std::vector<Dim> slot_bytes;
  std::vector<BufferLifetime> lifetimes;
};

/// Buffers share memory in four ways:
///  - a loop's state aliases the buffer of its final value, as the grouping says;
///  - a scatter's base is computed directly in the scatter's result, unless something reads it later;
///  - each of `aliases` holds. Where writing the output would overwrite the input too early, or before a step that can
///    fail, it is computed elsewhere, and a copy is added to the end of the grouping;
///  - intermediates that are never alive together share a slot of the arena.
BufferAssignment assign_buffers(Grouping& grouping, const Graph& graph, std::span<const OutputAlias> aliases,
                                const Backend& backend);

}  // namespace fusee
