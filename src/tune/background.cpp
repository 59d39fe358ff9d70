#include "tune/background.h"

#include <pthread.h>
#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstdlib>
#include <ctime>
#include <deque>
#include <mutex>
#include <optional>
#include <system_error>
#include <thread>
#include <utility>

#include "support/fork.h"
#include "support/stopwatch.h"
#include "support/thread_id.h"

namespace fusee::tune {
namespace {

struct Queue {
  std::mutex mutex;
  std::deque<std::weak_ptr<Chore>> chores;
  bool is_served = false;  ///< Whether a thread is working through it.
};

Queue& queue() {
  static auto* const kQueue = new Queue;  // Never destroyed: a thread may still call during exit().
  return *kQueue;
}

/// What other threads know of the turn in progress.
struct Turn {
  std::atomic<bool> is_running = false;
  std::atomic<pid_t> idle_thread = 0;  ///< 0 if the turn has the usual priority.
  std::atomic<bool> wants_core = false;
  std::atomic<clockid_t> clock{};
  std::atomic<double> cpu_when_last_seen = 0;
  std::atomic<double> lent_seconds = 0;
};

constinit Turn turn;
constinit std::atomic<bool> is_exiting = false;
constinit std::atomic<bool> are_turns_orphaned = false;
thread_local const Chore* own_chore = nullptr;

double seconds_on(clockid_t clock) {
  timespec time{};
  clock_gettime(clock, &time);
  return static_cast<double>(time.tv_sec) + 1e-9 * static_cast<double>(time.tv_nsec);
}

void sleep_for(double seconds) { std::this_thread::sleep_for(std::chrono::duration<double>(seconds)); }

void stop_for_exit() {
  constexpr double kPauseSeconds = 1e-3;
  is_exiting = true;
  // Only a privileged process may leave the idle priority. Any other has to wait for an idle core.
  const sched_param parameters{};
  if (const pid_t thread = turn.idle_thread) sched_setscheduler(thread, SCHED_OTHER, &parameters);
  while (turn.is_running) sleep_for(kPauseSeconds);
}

/// The main thread's locals are destroyed before any static, even one that the turn in progress has made.
struct ExitGuard {
  ~ExitGuard() { stop_for_exit(); }
};

void guard_exit_of_main_thread() {
  if (thread_id() != getpid()) return;
  thread_local const ExitGuard kGuard;
}

/// A child has no background thread, and its next call starts one. No turn was in progress, since each holds a
/// ForkDelay.
void forget_thread_in_child() {
  queue().is_served = false;
  are_turns_orphaned = !queue().chores.empty();
}

[[maybe_unused]] const int kHandlers =
    (queue(), guard_exit_of_main_thread(), pthread_atfork(nullptr, nullptr, forget_thread_in_child));

/// Tells when other work leaves no core idle. An idle thread would then hardly run, and forks would wait for it.
class Overload {
 public:
  /// The load average knows of it before any turn, but only for the machine as a whole.
  bool is_likely() const {
    double load = 0;
    return turns_left_ > 0 ||
           (getloadavg(&load, 1) == 1 && load > static_cast<double>(sysconf(_SC_NPROCESSORS_ONLN)) + 1);
  }

  /// A process that may use only some of the cores learns of it when those that calls lend go to other work.
  void note_turn(double cpu_seconds, double lent_seconds) {
    constexpr int kTurnsToLast = 16;
    turns_left_ = cpu_seconds < lent_seconds / 4 ? kTurnsToLast : std::max(turns_left_ - 1, 0);
  }

 private:
  std::atomic<int> turns_left_ = 0;
};

/// Takes the turn on this thread, and returns its CPU time.
double take_turn(Chore& chore, bool is_idle) {
  const double before = thread_seconds();
  const sched_param parameters{};
  clockid_t clock{};
  if (is_idle && pthread_getcpuclockid(pthread_self(), &clock) == 0) {
    turn.clock = clock;
    turn.cpu_when_last_seen = 0;
    turn.idle_thread = thread_id();
    turn.wants_core = true;
    sched_setscheduler(0, SCHED_IDLE, &parameters);
  }
  own_chore = &chore;
  try {
    const ForkDelay delay(ForkDelay::kCoveredByAnotherThread);
    allow_cancelling();
    chore.take_turn();
  } catch (const Cancelled&) {  // NOLINT(bugprone-empty-catch): a later turn starts again.
  }
  own_chore = nullptr;
  turn.idle_thread = 0;
  turn.wants_core = false;
  return thread_seconds() - before;
}

std::optional<std::weak_ptr<Chore>> next_chore() {
  const BriefLock lock(queue().mutex);
  queue().is_served = !queue().chores.empty() && !is_exiting;
  if (!queue().is_served) return std::nullopt;
  std::weak_ptr<Chore> chore = queue().chores.front();
  queue().chores.pop_front();
  return chore;
}

/// Works through the queue. A thread cannot leave the idle priority, so each idle turn has a new one.
void serve() {
  static constinit Overload overload;
  while (true) {
    const ForkDelay delay;
    const std::optional<std::weak_ptr<Chore>> entry = next_chore();
    if (!entry) return;
    // For an exit from another thread. Handlers and statics go in the reverse order of their making, and the last turn
    // may have made statics, so each turn needs an entry of its own. That is 32 bytes, and a graph's turns are few.
    std::atexit(stop_for_exit);
    turn.is_running = true;
    if (const std::shared_ptr<Chore> chore = entry->lock()) {
      double cpu_seconds = 0;
      try {
        std::thread([&] { cpu_seconds = take_turn(*chore, !overload.is_likely()); }).join();
      } catch (const std::system_error&) {  // NOLINT(bugprone-empty-catch): there is no thread to be had for now.
      }
      const double lent_seconds = turn.lent_seconds.exchange(0);
      overload.note_turn(cpu_seconds, lent_seconds);
      chore->end_turn(cpu_seconds, lent_seconds);
    }
    turn.is_running = false;
  }
}

void start_serving() {
  {
    const BriefLock lock(queue().mutex);
    if (std::exchange(queue().is_served, true)) return;
  }
  try {
    std::thread(serve).detach();
  } catch (const std::system_error&) {
    const BriefLock lock(queue().mutex);
    queue().is_served = false;
  }
}

}  // namespace

void queue_turn(std::weak_ptr<Chore> chore) {
  guard_exit_of_main_thread();
  {
    const BriefLock lock(queue().mutex);
    queue().chores.push_back(std::move(chore));
  }
  start_serving();
}

bool are_turns_waiting() {
  const BriefLock lock(queue().mutex);
  return !queue().chores.empty();
}

void allow_cancelling() {
  if (!own_chore) return;
  if (is_exiting || is_fork_waiting() || own_chore->is_unwanted()) throw Cancelled();
}

void wait_for_calls(const std::function<bool()>& done) {
  constexpr double kShortestPause = 2e-4;
  constexpr double kLongestPause = 2e-2;
  turn.wants_core = false;
  double pause = kShortestPause;
  while (!done()) {
    allow_cancelling();
    sleep_for(pause);
    pause = std::min(1.5 * pause, kLongestPause);
  }
  end_wait_for_calls();
}

void end_wait_for_calls() { turn.wants_core = turn.idle_thread != 0; }

double lend_core(double call_seconds, double most_seconds) {
  constexpr double kShareOfCall = 1.0 / 3;
  constexpr double kOversleep = 6e-5;  // Linux's timer slack, and the time to wake.
  if (are_turns_orphaned && are_turns_orphaned.exchange(false)) start_serving();
  const double slice = std::min(kShareOfCall * call_seconds, most_seconds) - kOversleep;
  if (slice <= 0 || !turn.wants_core) return 0;
  const double cpu_seconds = seconds_on(turn.clock);
  if (cpu_seconds - turn.cpu_when_last_seen.exchange(cpu_seconds) > slice) return 0;

  constexpr double kLongestNap = 2e-3;  // A long slice ends early if the thread is done.
  const Stopwatch stopwatch;
  while (turn.wants_core && stopwatch.seconds() < slice) sleep_for(std::min(slice - stopwatch.seconds(), kLongestNap));
  const double slept = stopwatch.seconds();
  turn.cpu_when_last_seen = seconds_on(turn.clock);
  turn.lent_seconds += slept;
  return slept;
}

double thread_seconds() { return seconds_on(CLOCK_THREAD_CPUTIME_ID); }

}  // namespace fusee::tune
