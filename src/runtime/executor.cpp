#include "runtime/executor.h"

#include <dlfcn.h>
#include <pthread.h>

#include <algorithm>
#include <atomic>
#include <condition_variable>
#include <mutex>
#include <system_error>
#include <thread>

#include "runtime/cpus.h"
#include "runtime/spin.h"
#include "support/fork.h"

namespace fusee {
namespace {

using Body = std::function<void(int, int)>;

/// Its threads are detached and it is never destroyed, so neither exit() nor fork() has anything to wait for.
class ThreadPool final : public Executor {
 public:
  void parallel(int wanted, const Body& body) override {
    if (wanted <= 1 || busy_.exchange(true, std::memory_order_acquire)) return body(0, 1);
    const int granted = grow(wanted);
    {
      const std::lock_guard lock(mutex_);
      body_ = &body;
      granted_ = granted;
      running_ = granted - 1;
      ++generation_;
    }
    wake_.notify_all();
    body(0, granted);
    spin_until([&] { return running_ == 0; });
    busy_.store(false, std::memory_order_release);
  }

 private:
  /// Starts threads until there are `wanted`, including the caller. Returns how many of those are available.
  int grow(int wanted) {
    if (threads_ >= wanted) return wanted;
    const std::optional<cpu_set_t> unpinned = cpus_of_openmp_places();
    try {
      for (; threads_ < wanted; ++threads_) {
        std::thread worker(&ThreadPool::serve, this, threads_, generation_.load());
        if (unpinned) pthread_setaffinity_np(worker.native_handle(), sizeof(*unpinned), &*unpinned);
        worker.detach();
      }
    } catch (const std::system_error&) {
      return threads_;
    }
    return wanted;
  }

  void serve(int thread, uint64_t seen) {
    constexpr int kSpinsBeforeSleep = 4000;
    while (true) {
      for (int spins = 0; spins < kSpinsBeforeSleep && generation_ == seen; ++spins) relax();
      std::unique_lock lock(mutex_);
      wake_.wait(lock, [&] { return generation_ != seen; });
      seen = generation_;
      const int granted = granted_;
      const Body* body = body_;
      lock.unlock();
      if (thread >= granted) continue;
      (*body)(thread, granted);
      --running_;
    }
  }

  std::atomic<bool> busy_ = false;
  int threads_ = 1;
  std::mutex mutex_;
  std::condition_variable wake_;
  std::atomic<uint64_t> generation_ = 0;
  std::atomic<int> running_ = 0;
  const Body* body_ = nullptr;
  int granted_ = 1;
};

/// GNU's libgomp and LLVM's libomp both have these entry points.
class OpenMp final : public Executor {
 public:
  bool loaded() const { return parallel_ && thread_number_ && thread_count_ && processor_count_; }

  void parallel(int wanted, const Body& body) override {
    if (wanted <= 1) return body(0, 1);
    // Keep the host's team size, but leave threads beyond the number of cores idle: they would only delay each barrier.
    const int cores = std::max(processor_count_(), 1);
    auto run = [&] {
      if (const int thread = thread_number_(); thread < cores) body(thread, std::min(thread_count_(), cores));
    };
    parallel_([](void* closure) { (*static_cast<decltype(run)*>(closure))(); }, &run, wanted, 0);
  }

 private:
  template <class Function>
  static Function* find(const char* name) {
    return reinterpret_cast<Function*>(dlsym(RTLD_DEFAULT, name));
  }

  using Parallel = void(void (*)(void*), void*, unsigned, unsigned);
  Parallel* parallel_ = find<Parallel>("GOMP_parallel");
  int (*thread_number_)() = find<int()>("omp_get_thread_num");
  int (*thread_count_)() = find<int()>("omp_get_num_threads");
  int (*processor_count_)() = find<int()>("omp_get_num_procs");
};

std::atomic<ThreadPool*> current_pool = nullptr;

// A child has none of its parent's threads, so it forgets the pool.
[[maybe_unused]] const int kForkHandler = pthread_atfork(nullptr, nullptr, [] { current_pool = nullptr; });

/// Stays valid across fork(), unlike the pool behind it.
class OwnExecutor final : public Executor {
 public:
  void parallel(int wanted, const Body& body) override {
    ThreadPool* pool = current_pool;
    if (!pool) {
      auto fresh = std::make_unique<ThreadPool>();
      if (current_pool.compare_exchange_strong(pool, fresh.get())) pool = fresh.release();
    }
    pool->parallel(wanted, body);
  }
};

constinit OwnExecutor the_own_executor;

}  // namespace

Executor& own_executor() { return the_own_executor; }

Executor& shared_executor() {
  // Returning early also keeps a child from the guard of the static below, which its parent may have held at the fork.
  if (is_forked_child()) return own_executor();
  static OpenMp openmp;
  if (openmp.loaded()) return openmp;
  return own_executor();
}

}  // namespace fusee
