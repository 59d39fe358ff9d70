#include <gtest/gtest.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <fstream>
#include <thread>

#include "plan/target.h"
#include "runtime/arena.h"
#include "runtime/code.h"
#include "runtime/executable.h"
#include "runtime/interruption.h"
#include "runtime/run_plan.h"
#include "runtime/sized_plan.h"
#include "runtime/spin.h"
#include "testing/graphs.h"

namespace fusee::test {
namespace {

/// The threads that ran. Each waits for all the others, so they must run at the same time.
int meet(Executor& executor, int wanted) {
  std::atomic<int> arrived = 0;
  executor.parallel(wanted, [&](int, int granted) {
    ++arrived;
    spin_until([&] { return arrived == granted; });
  });
  return arrived;
}

TEST(Executor, GrantsMoreThreadsThanCoresAndThenFewer) {
  for (const int wanted : {1, 5, 2, 7, 1, 3}) EXPECT_EQ(meet(own_executor(), wanted), wanted);
}

TEST(Executor, ACallThatFindsThePoolBusyRunsAlone) {
  int inner = 0;
  own_executor().parallel(2, [&](int thread, int) {
    if (thread == 0) inner = meet(own_executor(), 2);
  });
  EXPECT_EQ(inner, 1);
}

TEST(Executor, RunsThreadedInAForkedChild) {
  ASSERT_EQ(meet(own_executor(), 3), 3);
  const pid_t child = fork();
  if (child == 0) _exit(meet(shared_executor(), 3));
  int status = 0;
  ASSERT_EQ(waitpid(child, &status, 0), child);
  EXPECT_EQ(WEXITSTATUS(status), 3);
}

TEST(Executor, CountsNoMoreCpusThanTheMachineHas) {
  EXPECT_GE(available_cpus(), 1);
  EXPECT_LE(available_cpus(), std::thread::hardware_concurrency());
}

TEST(Pages, RefusesAnImpossibleSize) {
  EXPECT_THAT([] { return Pages(size_t{1} << 60); }, throws("cannot allocate"));
}

TEST(MappedCode, IsExecutableAndNotWritable) {
  const MappedCode code(std::vector{KernelImage{"empty", std::vector<std::byte>(16)}});
  const auto address = reinterpret_cast<uintptr_t>(code[0]);
  std::ifstream maps("/proc/self/maps");
  std::string found;
  for (std::string range, rights, rest; maps >> range >> rights && std::getline(maps, rest);) {
    const uintptr_t begin = std::stoull(range, nullptr, 16);
    if (begin <= address && address < std::stoull(range.substr(range.find('-') + 1), nullptr, 16)) found = rights;
  }
  EXPECT_EQ(found, "r-xp");
}

TEST(SizedPlan, SkipsEmptyStepsAndKeepsSmallOnesOnOneThread) {
  const Dim n = Dim::symbol(0);
  const Plan plan{.slot_bytes = {n, 4},
                  .steps = {{.buffers = {{Location::Space::kArena, 1}}, .tasks = n, .work = 100 * n}}};
  EXPECT_TRUE(SizedPlan(plan, std::array<int64_t, 1>{0}).launches.empty());
  const SizedPlan small(plan, std::array<int64_t, 1>{10});
  EXPECT_EQ(small.useful_threads, 1);
  EXPECT_EQ(small.addresses[0].offset, kBufferAlignment);
  EXPECT_GT(SizedPlan(plan, std::array<int64_t, 1>{100000}).useful_threads, 16);
}

/// Its threads have one core, and each keeps it to the end.
struct OneAfterAnother : Executor {
  void parallel(int wanted, const std::function<void(int, int)>& body) override {
    for (int thread = 0; thread < wanted; ++thread) body(thread, wanted);
  }
};

TEST(RunPlan, RunsEachTaskOnceAndEachStepInTurnHoweverLateAThreadIs) {
  constexpr int64_t kTasks = 23;
  constexpr int kSteps = 200;
  Plan plan;
  for (int step = 0; step < kSteps; ++step) {
    plan.steps.push_back({.buffers = {{Location::Space::kOutput, step % 2}, {Location::Space::kOutput, 1 - step % 2}},
                          .tasks = kTasks,
                          .work = step % 5 < 3 ? kTasks * Step::kLeastShare : 1});
  }
  const KernelFunction add_mirrored = [](KernelFrame* frame, int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) {
      static_cast<uint64_t*>(frame->buffers[0])[i] += static_cast<uint64_t*>(frame->buffers[1])[kTasks - 1 - i] + i;
    }
  };
  const auto result = [&](Executor& executor, int threads) {
    std::array<std::array<uint64_t, kTasks>, 2> sides{};
    ArenaPool arenas;
    run_plan(SizedPlan(plan, {}), std::array{add_mirrored}, {}, std::array<void*, 2>{&sides[0], &sides[1]}, arenas,
             executor, threads);
    return sides;
  };
  OneAfterAnother late;
  const auto expected = result(late, 1);
  EXPECT_EQ(result(late, 4), expected);
  for (const int threads : {2, 3, 9}) EXPECT_EQ(result(own_executor(), threads), expected);
}

TEST(RunPlan, TheHostCanStopAnEndlessLoop) {
  const Plan plan{.slot_bytes = {8},
                  .steps = {{.tasks = 64, .work = 64 * Step::kLeastShare}},
                  .loops = {{.begin = 0, .end = 1, .trips = INT64_MAX, .index = {Location::Space::kArena, 0}}}};
  const KernelFunction idle = [](KernelFrame*, int64_t, int64_t) {};
  set_interruption_check([] { fail("stopped by the host"); });
  for (const int threads : {1, 3}) {
    ArenaPool arenas;
    EXPECT_THAT([&] { run_plan(SizedPlan(plan, {}), std::array{idle}, {}, {}, arenas, own_executor(), threads); },
                throws("stopped by the host"));
  }
  set_interruption_check(nullptr);
}

TEST(Executable, RefusesAnIsaThatTheCpuLacks) {
  const Isa foreign = host_runs(Isa::kNeon) ? Isa::kAvx2 : Isa::kNeon;
  EXPECT_THAT([&] { return Executable(Program{foreign}); }, throws("this CPU cannot run"));
}

TEST(Executable, NamesAnInputOfTheWrongType) {
  const Executable executable(Program{.isa = best_host_isa(), .prepare = {.inputs = {{"x", {DType::kF32, {2}}}}}});
  EXPECT_THAT([&] { executable(std::vector{Tensor::zeros(DType::kF32, {3})}); },
              throws("x is f32[3], but must be f32[2]"));
  EXPECT_THAT([&] { executable({}); }, throws("1 inputs, but the call gives 0"));
}

}  // namespace
}  // namespace fusee::test
