#pragma once

#include <mutex>

// A forked child has only the thread that called fork(). A lock that another thread held stays locked there for good,
// and what that thread was changing stays half changed. So fork() waits until no other thread is inside such work.
namespace fusee {

/// While one lives, a fork() on another thread waits. It is for work that may take locks which we cannot see: those of
/// LLVM and SQLite, and the guards of function-local statics. It may nest, and covers the workers that its thread waits
/// for, which must not make one of their own.
///
/// Its thread must not wait for one that may be about to fork, as it would by taking Python's GIL.
class ForkDelay {
 public:
  ForkDelay();
  ~ForkDelay();
  ForkDelay(const ForkDelay&) = delete;
  ForkDelay& operator=(const ForkDelay&) = delete;

  /// Whether this thread has one that no ForkWindow lifts.
  static bool active();
};

/// Lifts this thread's ForkDelays while it lives. It is for a point at which the thread has left nothing half done that
/// a child could reach.
class ForkWindow {
 public:
  ForkWindow();
  ~ForkWindow();
  ForkWindow(const ForkWindow&) = delete;
  ForkWindow& operator=(const ForkWindow&) = delete;

 private:
  int depth_;
};

/// A std::lock_guard whose mutex no child finds locked. Any thread may take it, for work that waits for nothing and
/// takes no other lock.
class BriefLock {
 public:
  explicit BriefLock(std::mutex& mutex);
  ~BriefLock();
  BriefLock(const BriefLock&) = delete;
  BriefLock& operator=(const BriefLock&) = delete;

 private:
  std::mutex& mutex_;
};

/// Whether this process was made by fork() and has not called exec() since, even if that was before Fusee was loaded.
bool is_forked_child();

}  // namespace fusee
