// Shares the slots of the arena between intermediates, for buffer assignment.
#pragma once

#include <map>
#include <span>
#include <vector>

#include "shape/dim.h"

namespace fusee {

/// Gives intermediates slots of the arena, as the steps go by. Those that are never alive together share a slot.
/// A slot is as large as its largest tenant at any sizes, so the hints affect only how well they fit.
class SlotAllocator {
 public:
  explicit SlotAllocator(std::span<const int64_t> hints) : hints_(hints) {}

  int acquire(const Dim& bytes);
  void release(int slot);

  std::vector<Dim> slot_bytes() const;

 private:
  struct Slot {
    std::vector<Dim> tenants;  ///< The sizes of its buffers, except any that is provably at most another.
    int64_t hinted_bytes = 0;
  };

  std::span<const int64_t> hints_;
  std::vector<Slot> slots_;
  std::multimap<int64_t, int> free_;  ///< By hinted size; among equals the latest first, as it may be in cache.
};

}  // namespace fusee
