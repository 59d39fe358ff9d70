// The pool of arenas. An arena is the memory for one call's intermediates and scratch.
#pragma once

#include <chrono>
#include <cstdint>
#include <memory>
#include <mutex>
#include <vector>

#include "runtime/pages.h"

namespace fusee {

/// Lends one arena to each call in flight, and keeps arenas between calls so that their pages stay mapped.
///
/// A large arena is freed after a number of consecutive calls, the *patience*, that need at most half of it. If a later
/// call needs that much memory again, the patience grows to twice the gap between the two uses. So a workload that
/// alternates large and small calls keeps its memory.
class ArenaPool {
  struct Arena {
    Pages pages;
    /// The last time that a call needed over half of this arena, as a call number and by the clock. Only large arenas
    /// track it.
    int64_t needed_in_call = 0;
    std::chrono::steady_clock::time_point needed_at;
  };

 public:
  /// An arena of up to this size is kept for as long as the pool is.
  static constexpr size_t kSmallBytes = size_t{16} << 20;
  /// An arena above this size that is also twice as large as any earlier one is freed when its call ends, since no
  /// further call may come.
  static constexpr size_t kHugeBytes = size_t{256} << 20;
  /// The initial patience, in calls. This many calls always suffice once the arena has not been needed for
  /// kLongestWait.
  static constexpr int64_t kFirstPatience = 64;
  static constexpr std::chrono::seconds kLongestWait{10};

  /// The pool that all live executables share, so that the graphs of one model share memory. It is destroyed with the
  /// last of them.
  static std::shared_ptr<ArenaPool> shared();

  /// Borrows an arena of at least `bytes` until the end of the scope.
  class Lease {
   public:
    Lease(ArenaPool& pool, size_t bytes);
    ~Lease();
    Lease(const Lease&) = delete;
    Lease& operator=(const Lease&) = delete;

    std::byte* data() const { return arena_.pages.data(); }

   private:
    ArenaPool& pool_;
    size_t bytes_;
    Arena arena_;
    bool is_new_ = false;
  };

  /// For an executable that is being destroyed, and whose calls needed up to `bytes`. Frees the large idle arenas of
  /// which that is more than half.
  void retire(size_t bytes);

  /// The total size of the arenas that no call is using.
  size_t idle_bytes() const;

 private:
  /// Removes the smallest idle arena of at least `bytes`. If there is none, removes the largest, which the caller
  /// replaces.
  Arena take(size_t bytes);
  /// Returns an arena to the pool after a call that needed `bytes`. `is_new` says that no idle arena was large enough.
  void give_back(Arena arena, size_t bytes, bool is_new);
  /// Moves out the large idle arenas that `chosen` accepts, so that they can be unmapped after the lock is released.
  template <class Predicate>
  std::vector<Arena> extract(Predicate chosen);

  mutable std::mutex mutex_;
  std::vector<Arena> idle_;
  int64_t calls_ = 0;
  int64_t patience_ = kFirstPatience;  ///< In calls.
  size_t largest_ = 0;                 ///< The size of the largest arena so far.
  /// The size and last use of the latest arena that was freed for lack of use. The size is reset when a call needs half
  /// of it again.
  size_t freed_bytes_ = 0;
  int64_t freed_needed_in_call_ = 0;
};

}  // namespace fusee
