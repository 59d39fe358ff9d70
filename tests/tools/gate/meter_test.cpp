#include "tools/gate/meter.h"

#include <linux/perf_event.h>
#include <sys/mman.h>

#include <thread>

#include "compiler/compile.h"
#include "graph/text.h"
#include "testing/graphs.h"
#include "tools/gate/suite.h"

namespace fusee::gate {
namespace {

/// Counts what the test adds to `work`.
class FakeCounter final : public Counter {
 public:
  explicit FakeCounter(int64_t& work) : work_(work) {}
  void start() override { work_ = 0; }
  void lap() override { laps_.push_back(std::exchange(work_, 0)); }
  std::vector<int64_t> stop() override { return laps_; }

 private:
  int64_t& work_;
  std::vector<int64_t> laps_;
};

TEST(Meter, GivesEachCountToTheInnermostStageAndARowToThoseAboveOnePercent) {
  int64_t work = 12345;
  Meter meter(std::make_unique<FakeCounter>(work));
  meter.start();
  work += 100;
  {
    trace::Span outer("outer");
    work += 200;
    for (int i = 0; i < 2; ++i) {
      const trace::Span kernel("a kernel", trace::Kind::kKernel);
      work += 45;
      const trace::Span inner("inner");
      work += 300;
    }
    outer.next("small");
    work += 10;
  }
  Counts results;
  add_benchmark(results, "a", meter.stop());
  std::vector<std::string> rows;
  for (const Count& row : results.rows) rows.push_back(row.name + " " + number_text(row.value));
  EXPECT_THAT(rows, ::testing::ElementsAre("a 1000", "a/inner 600", "a/other 100", "a/outer 290"));
  EXPECT_THAT(results.conditions["toolchain"], ::testing::HasSubstr("LLVM"));
}

// Few virtual machines count instructions, so page faults stand in for them.
TEST(PerfCounter, CountsEachLapOnEveryThread) {
  std::unique_ptr<Counter> counter;
  try {
    counter = make_perf_counter(PERF_TYPE_SOFTWARE, PERF_COUNT_SW_PAGE_FAULTS);
  } catch (const Error& error) {
    GTEST_SKIP() << error.what();
  }
  constexpr int kFaults = 5000;
  const auto fault = [] {
    for (int i = 0; i < kFaults; ++i) {
      void* page = mmap(nullptr, 1, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
      *static_cast<volatile char*>(page) = 1;
      munmap(page, 1);
    }
  };
  counter->start();
  counter->lap();
  std::thread(fault).join();
  counter->lap();
  EXPECT_THAT(counter->stop(), ::testing::ElementsAre(::testing::Lt(kFaults / 10), ::testing::Ge(kFaults)));
}

TEST(Suite, CompilesAndGrowsWithItsScale) {
  for (const Benchmark& benchmark : suite()) {
    SCOPED_TRACE(benchmark.name);
    EXPECT_FALSE(compile(parse_module(benchmark.text(1), benchmark.name)).run.steps.empty());
    EXPECT_GT(benchmark.text(20).size(), 8 * benchmark.text(1).size());
  }
}

}  // namespace
}  // namespace fusee::gate
