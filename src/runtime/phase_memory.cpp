#include "runtime/phase_memory.h"

#include <algorithm>
#include <cstring>
#include <numeric>

#include "runtime/sized_plan.h"
#include "shape/integer.h"
#include "support/fork.h"

namespace fusee {
namespace {

constexpr int64_t kLent = INT64_MAX;

int64_t total_of(std::span<const int64_t> bytes) { return std::accumulate(bytes.begin(), bytes.end(), int64_t{0}); }

}  // namespace

std::vector<int64_t> BufferHistory::bytes() const {
  const BriefLock lock(mutex_);
  return bytes_;
}

void BufferHistory::add(std::span<const int64_t> needed) {
  const BriefLock lock(mutex_);
  small_calls_ = 2 * total_of(needed) < total_of(bytes_) ? small_calls_ + 1 : 0;
  if (small_calls_ >= ArenaPool::kFirstPatience) std::ranges::fill(bytes_, 0);
  for (size_t i = 0; i < bytes_.size(); ++i) bytes_[i] = std::max(bytes_[i], needed[i]);
  most_bytes_ = std::max(most_bytes_, total_of(bytes_));
}

size_t BufferHistory::most_bytes() const {
  const BriefLock lock(mutex_);
  return most_bytes_;
}

PhaseMemory::PhaseMemory(ArenaPool& arenas, std::vector<int64_t> capacities)
    : capacities_(std::move(capacities)), needed_(capacities_.size()), arena_(arenas, total_of(capacities_)) {
  size_t start = 0;
  for (const int64_t bytes : capacities_) {
    addresses_.push_back(arena_.data() + start);
    start += bytes;
  }
}

void PhaseMemory::lend(size_t buffer, void* data) {
  addresses_[buffer] = data;
  capacities_[buffer] = kLent;
}

void PhaseMemory::reserve(size_t buffer, int64_t bytes) {
  if (capacities_[buffer] == kLent || bytes <= needed_[buffer]) return;
  bytes = aligned_bytes(bytes);
  if (bytes > capacities_[buffer]) {
    // Doubling keeps the copies of a buffer that grows on each trip of a loop linear in its size.
    Pages larger(std::max(bytes, checked_mul(needed_[buffer], 2)));
    if (needed_[buffer] > 0) std::memcpy(larger.data(), addresses_[buffer], needed_[buffer]);
    addresses_[buffer] = larger.data();
    capacities_[buffer] = static_cast<int64_t>(larger.size());
    grown_.resize(addresses_.size());
    grown_[buffer] = std::move(larger);
  }
  needed_[buffer] = bytes;
}

}  // namespace fusee
