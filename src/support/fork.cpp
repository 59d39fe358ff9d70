#include "support/fork.h"

#include <pthread.h>
#include <unistd.h>

#include <atomic>
#include <cstdint>
#include <fstream>
#include <sstream>
#include <string>
#include <utility>

namespace fusee {
namespace {

/// Counts the threads in a critical section. No thread enters a closed gate, so a steady stream of threads cannot
/// starve a fork.
class Gate {
 public:
  void enter() {
    while ((state_.fetch_add(1) & kClosed) != 0) {
      leave();
      while ((state_ & kClosed) != 0) nap();
    }
  }
  /// For a thread that knows of another one inside.
  void join() { ++state_; }
  void leave() { --state_; }

  /// Returns when no thread is inside.
  void close() {
    while ((state_.fetch_or(kClosed) & kClosed) != 0) nap();
    while (state_ != kClosed) nap();
  }
  bool is_closed() const { return (state_ & kClosed) != 0; }
  void open() { state_ &= ~kClosed; }
  /// For a forked child, whose count may include a thread that was just backing out of enter().
  void reset() { state_ = 0; }

 private:
  static constexpr uint32_t kClosed = uint32_t{1} << 31;

  /// A condition variable would need a lock of its own, and waiting here is rare.
  static void nap() { usleep(100); }

  std::atomic<uint32_t> state_ = 0;
};

Gate delays;
Gate brief_locks;  ///< Closed second, since a thread with a ForkDelay may still need a BriefLock.
thread_local int delay_depth = 0;

/// Linux marks a process that has forked without exec() with PF_FORKNOEXEC, in the ninth field of /proc/self/stat.
bool was_forked_before_loading() {
  constexpr uint64_t kForkedWithoutExec = 0x40;
  std::string status;
  std::getline(std::ifstream("/proc/self/stat"), status, '\0');
  // The second field is the program's name in parentheses, which may hold anything.
  std::istringstream fields(status.substr(status.rfind(')') + 1));
  std::string skipped;
  for (int field = 3; field < 9; ++field) fields >> skipped;
  uint64_t flags = 0;
  return !(fields >> flags) || (flags & kForkedWithoutExec) != 0;
}

std::atomic<bool> forked = was_forked_before_loading();

void before_fork() {
  if (delay_depth > 0) delays.leave();
  delays.close();
  brief_locks.close();
}

void after_fork_in_parent() {
  brief_locks.open();
  delays.open();
  if (delay_depth > 0) delays.enter();
}

void after_fork_in_child() {
  forked = true;
  brief_locks.reset();
  delays.reset();
  if (delay_depth > 0) delays.enter();
}

[[maybe_unused]] const int kForkHandlers = pthread_atfork(before_fork, after_fork_in_parent, after_fork_in_child);

}  // namespace

ForkDelay::ForkDelay() {
  if (delay_depth == 0) delays.enter();
  ++delay_depth;
}

ForkDelay::ForkDelay(Covered /*unused*/) {
  if (delay_depth == 0) delays.join();
  ++delay_depth;
}

ForkDelay::~ForkDelay() {
  if (--delay_depth == 0) delays.leave();
}

bool ForkDelay::active() { return delay_depth > 0; }

ForkWindow::ForkWindow() : depth_(std::exchange(delay_depth, 0)) {
  if (depth_ > 0) delays.leave();
}

ForkWindow::~ForkWindow() {
  if (depth_ > 0) delays.enter();
  delay_depth = depth_;
}

BriefLock::BriefLock(std::mutex& mutex) : mutex_(mutex) {
  brief_locks.enter();
  mutex_.lock();
}

BriefLock::~BriefLock() {
  mutex_.unlock();
  brief_locks.leave();
}

bool is_fork_waiting() { return delays.is_closed(); }

bool is_forked_child() { return forked; }

}  // namespace fusee
