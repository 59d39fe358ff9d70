// Fork safety. A forked child has only the thread that called fork(), so a lock that another thread held stays locked,
// and data that it was changing stays half changed. These guards make fork() wait until no other thread is in such
// work.
#pragma once

#include <cstdint>
#include <mutex>

namespace fusee {

/// While a ForkDelay exists, a fork() on another thread waits. Use it around work that may take locks outside our
/// control: those of LLVM and SQLite, and the guards of function-local statics. ForkDelays may nest. A ForkDelay also
/// covers the worker threads that its thread waits for, which must not create their own in the plain way.
///
/// The holder must not wait for a thread that may be about to fork, as it would by taking Python's GIL.
class ForkDelay {
 public:
  enum Covered : uint8_t { kCoveredByAnotherThread };

  ForkDelay();
  /// For a thread that another one waits for, under a ForkDelay. It enters even while a fork() is waiting.
  explicit ForkDelay(Covered);
  ~ForkDelay();
  ForkDelay(const ForkDelay&) = delete;
  ForkDelay& operator=(const ForkDelay&) = delete;

  /// Whether this thread holds a ForkDelay that no ForkWindow has suspended.
  static bool active();
};

/// Suspends this thread's ForkDelays until the end of the scope. Use it only where the thread has left nothing half
/// done that a child could reach.
class ForkWindow {
 public:
  ForkWindow();
  ~ForkWindow();
  ForkWindow(const ForkWindow&) = delete;
  ForkWindow& operator=(const ForkWindow&) = delete;

 private:
  int depth_;
};

/// A std::lock_guard that also delays fork(), so that no child inherits the mutex locked. Any thread may use it, for
/// work that waits for nothing and takes no other lock.
class BriefLock {
 public:
  explicit BriefLock(std::mutex& mutex);
  ~BriefLock();
  BriefLock(const BriefLock&) = delete;
  BriefLock& operator=(const BriefLock&) = delete;

 private:
  std::mutex& mutex_;
};

/// Whether a fork() on another thread is waiting for a ForkDelay to end.
bool is_fork_waiting();

/// Whether this process was made by fork() and has not called exec() since, even if that was before Fusee was loaded.
bool is_forked_child();

}  // namespace fusee
