// The memory of a call whose sizes come from data: buffers that grow as its phases need them to.
#pragma once

#include <mutex>
#include <optional>
#include <span>
#include <vector>

#include "runtime/arena.h"

namespace fusee {

/// How large each buffer has been in recent calls. A call starts with that much, in one arena, so few calls allocate.
class BufferHistory {
 public:
  explicit BufferHistory(size_t buffers) : bytes_(buffers) {}

  std::vector<int64_t> bytes() const;
  /// Keeps the larger of each size. After many calls in a row that needed under half of those, it keeps only the new
  /// ones.
  void add(std::span<const int64_t> needed);
  /// The most that bytes() has come to.
  size_t most_bytes() const;

 private:
  mutable std::mutex mutex_;
  std::vector<int64_t> bytes_;
  int64_t small_calls_ = 0;
  int64_t most_bytes_ = 0;
};

class PhaseMemory {
 public:
  PhaseMemory(ArenaPool& arenas, std::vector<int64_t> capacities);

  /// Makes a buffer the caller's own memory, which has its final size.
  void lend(size_t buffer, void* data);
  /// The buffer keeps its contents, but may move.
  void reserve(size_t buffer, int64_t bytes);

  std::span<void* const> addresses() const { return addresses_; }
  /// The most that was reserved for each buffer.
  std::span<const int64_t> needed() const { return needed_; }

 private:
  std::vector<int64_t> capacities_;
  std::vector<int64_t> needed_;
  std::vector<void*> addresses_;
  ArenaPool::Lease arena_;
  std::vector<Pages> grown_;  ///< For the buffers that have left the arena.
};

}  // namespace fusee
