#include "schedule/slot_allocator.h"

#include <algorithm>

namespace fusee {

int SlotAllocator::acquire(const Dim& bytes) {
  // A slot is not reused for a buffer that is more than this many times smaller or larger.
  constexpr int64_t kMaxMisfit = 16;
  constexpr size_t kMaxTenants = 8;
  const int64_t wanted = bytes.evaluate(hints_);
  auto found = free_.lower_bound(wanted);
  if (found == free_.end() || found->first / kMaxMisfit > wanted) {
    const bool can_grow = found != free_.begin() && std::prev(found)->first >= wanted / kMaxMisfit;
    found = can_grow ? std::prev(found) : free_.end();
  }

  int index = static_cast<int>(slots_.size());
  if (found != free_.end() && slots_[found->second].tenants.size() < kMaxTenants) {
    index = found->second;
    free_.erase(found);
  } else {
    if (found != free_.end()) free_.erase(found);
    slots_.emplace_back();
  }
  Slot& slot = slots_[index];
  slot.hinted_bytes = std::max(slot.hinted_bytes, wanted);
  if (std::ranges::none_of(slot.tenants, [&](const Dim& tenant) { return provably_le(bytes, tenant); })) {
    std::erase_if(slot.tenants, [&](const Dim& tenant) { return provably_le(tenant, bytes); });
    slot.tenants.push_back(bytes);
  }
  return index;
}

void SlotAllocator::release(int slot) {
  const int64_t bytes = slots_[slot].hinted_bytes;
  free_.emplace_hint(free_.lower_bound(bytes), bytes, slot);
}

std::vector<Dim> SlotAllocator::slot_bytes() const {
  std::vector<Dim> sizes;
  for (const Slot& slot : slots_) {
    Dim& size = sizes.emplace_back(slot.tenants[0]);
    for (const Dim& tenant : slot.tenants) size = max(size, tenant);
  }
  return sizes;
}

}  // namespace fusee
