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

/// Fusee's own pool. A call that finds it busy runs on its own thread alone. It survives fork().
Executor& own_executor();

/// The OpenMP runtime that this process has loaded already, as torch's: a second spinning pool would fight it.
/// Without one, and in a forked child, where OpenMP hangs, it is own_executor().
Executor& shared_executor();

struct Threads {
  Executor* executor = &own_executor();
  int count = 1;

  /// Makes sure that they exist. A thread inherits the floating-point mode of the one that starts it.
  void start() const {
    executor->parallel(count, [](int /*thread*/, int /*granted*/) {});
  }
};

/// The CPUs that affinity and the cgroup's quota allow.
int available_cpus();

}  // namespace fusee
