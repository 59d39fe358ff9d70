// The thread pools that run plans: Fusee's own, or the host's OpenMP runtime.
#pragma once

#include <functional>

namespace fusee {

/// A source of threads.
class Executor {
 public:
  virtual ~Executor() = default;

  /// Runs body(thread, granted) at the same time on `granted` threads, between 1 and `wanted`, and waits for all.
  /// The caller is thread 0. The body does not throw.
  virtual void parallel(int wanted, const std::function<void(int thread, int granted)>& body) = 0;
};

/// Fusee's own pool. A call that finds it busy runs on the calling thread alone. It stays usable after fork().
Executor& own_executor();

/// The OpenMP runtime that this process has already loaded, such as torch's, since a second spinning pool would compete
/// with it for cores. If there is none, or in a forked child, where OpenMP hangs, returns own_executor().
Executor& shared_executor();

/// An executor, and the number of threads to ask it for.
struct Threads {
  Executor* executor = &own_executor();
  int count = 1;

  /// Starts the threads now. A thread inherits the floating-point mode of the thread that starts it.
  void start() const {
    executor->parallel(count, [](int /*thread*/, int /*granted*/) {});
  }
};

/// The CPUs that affinity and the cgroup's quota allow.
int available_cpus();

}  // namespace fusee
