#include "support/fork.h"

#include <gtest/gtest.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <functional>
#include <thread>
#include <vector>

namespace fusee::test {
namespace {

/// Forks again and again while three threads repeat `work`. Each child must find `check` true.
void expect_in_children(const std::function<void()>& work, const std::function<bool()>& check) {
  std::atomic<int> started = 0;
  std::vector<std::jthread> threads;
  for (int i = 0; i < 3; ++i) {
    threads.emplace_back([&](const std::stop_token& token) {
      for (++started; !token.stop_requested();) work();
    });
  }
  while (started < 3) std::this_thread::yield();
  for (int i = 0; i < 20; ++i) {
    const pid_t child = fork();
    if (child == 0) _exit(is_forked_child() && check() ? 0 : 1);
    int status = -1;
    waitpid(child, &status, 0);
    ASSERT_EQ(status, 0);
  }
}

TEST(Fork, WaitsForDelaysThatOverlapWithoutEnd) {
  std::atomic<int> inside = 0;
  std::mutex mutex;
  const auto work = [&] {
    const ForkDelay outer;
    ++inside;
    usleep(200);
    const ForkDelay inner;
    const BriefLock lock(mutex);
    --inside;
  };
  expect_in_children(work, [&] {
    const ForkDelay delay;
    return inside == 0;
  });
}

TEST(Fork, LeavesNoBriefLockHeld) {
  std::mutex mutex;
  const auto work = [&] {
    const BriefLock lock(mutex);
    usleep(100);
  };
  expect_in_children(work, [&] { return mutex.try_lock(); });
}

TEST(Fork, PassesThroughAWindow) {
  std::atomic<bool> in_window = false;
  const std::jthread thread([&](const std::stop_token& token) {
    const ForkDelay delay;
    const ForkWindow window;
    for (in_window = true; !token.stop_requested();) usleep(100);
  });
  while (!in_window) std::this_thread::yield();
  expect_in_children([] { usleep(100); }, [] { return !ForkDelay::active(); });
  EXPECT_FALSE(is_forked_child());
}

}  // namespace
}  // namespace fusee::test
