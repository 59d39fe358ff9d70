// The background thread, which does the tuner's own work (scheduling, compiling and checking bits) beside a host's
// calls.
//
// It has Linux's idle priority, so it runs only on a core that nothing else wants, and a call takes that core back at
// once. If the calls keep every core busy, they lend it one by sleeping for a part of their own time.
#pragma once

#include <functional>
#include <memory>

namespace fusee::tune {

/// Work that is done in turns. The process has one turn in progress at most.
class Chore {
 public:
  virtual ~Chore() = default;

  /// Runs on the background thread, under a ForkDelay.
  virtual void take_turn() = 0;
  /// Whether the turn should end now.
  virtual bool is_unwanted() const = 0;
  /// Follows each queue_turn(), also if the turn was cancelled. `cpu_seconds` is the turn's CPU time, and
  /// `lent_seconds` is how long calls slept for it. It must not wait, nor throw.
  virtual void end_turn(double cpu_seconds, double lent_seconds) = 0;
};

/// Unwinds a turn that is unwanted, or in the way of a fork() or of the process's exit. No handler for errors takes it.
struct Cancelled {};

void queue_turn(std::weak_ptr<Chore> chore);
/// Whether any turn is queued behind the one in progress.
bool are_turns_waiting();

/// On the background thread it may throw Cancelled. Elsewhere it does nothing.
void allow_cancelling();

/// For the background thread: sleeps until `done`, which calls bring about. It may throw Cancelled.
void wait_for_calls(const std::function<bool()>& done);
/// For the call that makes `done` true. The thread then needs a core again.
void end_wait_for_calls();

/// For a thread that has just made a call: if the background thread got no core during that, sleeps for a part of
/// `call_seconds`, and at most for `most_seconds`. Returns how long it slept.
double lend_core(double call_seconds, double most_seconds);

/// The CPU time of the calling thread.
double thread_seconds();

}  // namespace fusee::tune
