#pragma once

#include <chrono>
#include <cstdint>
#include <memory>
#include <mutex>
#include <vector>

#include "runtime/pages.h"

namespace fusee {

/// Memory for intermediates: one arena for each call in flight, kept between calls so that its pages stay warm.
///
/// A large arena goes back to the system once a run of calls has not needed half of it. If a later call needs that much
/// again, the run must be twice as long as that gap from then on, so large and small calls in turns keep their memory.
class ArenaPool {
  struct Arena {
    Pages pages;
    /// When a call last needed over half of it, as a count of calls and, for a large arena, by the clock.
    int64_t needed_in_call = 0;
    std::chrono::steady_clock::time_point needed_at;
  };

 public:
  /// An arena of up to this size is kept for as long as the pool is.
  static constexpr size_t kSmallBytes = size_t{16} << 20;
  /// One above this size, and twice as large as any before it, is not kept at all: there may be no further call.
  static constexpr size_t kHugeBytes = size_t{256} << 20;
  /// The first length of such a run of calls. A run of that length is always enough once it has lasted kLongestWait.
  static constexpr int64_t kFirstPatience = 64;
  static constexpr std::chrono::seconds kLongestWait{10};

  /// The pool of all the executables alive, so that the graphs of one model share memory. It goes with the last.
  static std::shared_ptr<ArenaPool> shared();

  /// The use of an arena, until destroyed.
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

  /// For a user that will call no more: frees the large arenas of which its calls, of up to `bytes`, may need half.
  void retire(size_t bytes);

  /// Of the arenas that no call is using.
  size_t idle_bytes() const;

 private:
  /// The smallest idle arena that has `bytes`, or else the largest, to be replaced.
  Arena take(size_t bytes);
  /// After a call that needed `bytes`. With `is_new`, no idle arena had that much.
  void give_back(Arena arena, size_t bytes, bool is_new);
  /// Moves out the large idle arenas that `chosen` accepts, so that they can be unmapped after the lock is released.
  template <class Predicate>
  std::vector<Arena> extract(Predicate chosen);

  mutable std::mutex mutex_;
  std::vector<Arena> idle_;
  int64_t calls_ = 0;
  int64_t patience_ = kFirstPatience;  ///< In calls.
  size_t largest_ = 0;                 ///< Of all arenas so far.
  /// Of the last arena that was freed for lack of use, until a call needs half of it again.
  size_t freed_bytes_ = 0;
  int64_t freed_needed_in_call_ = 0;
};

}  // namespace fusee
