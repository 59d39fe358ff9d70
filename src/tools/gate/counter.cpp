#include "tools/gate/counter.h"

#include <linux/perf_event.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <charconv>

#include "support/error.h"
#include "support/files.h"

#if __has_include(<valgrind/callgrind.h>)
#include <valgrind/callgrind.h>
#endif

namespace fusee::gate {
namespace {

class PerfCounter final : public Counter {
 public:
  PerfCounter(uint32_t type, uint64_t config) {
    perf_event_attr event{};
    event.size = sizeof event;
    event.type = type;
    event.config = config;
    event.read_format = PERF_FORMAT_TOTAL_TIME_ENABLED | PERF_FORMAT_TOTAL_TIME_RUNNING;
    event.inherit = event.exclude_kernel = event.exclude_hv = 1;
    file_ = static_cast<int>(syscall(SYS_perf_event_open, &event, 0, -1, -1, PERF_FLAG_FD_CLOEXEC));
    require(file_ >= 0, "perf_event_open cannot count here: {}", std::generic_category().message(errno));
  }
  ~PerfCounter() override { close(file_); }
  PerfCounter(const PerfCounter&) = delete;
  PerfCounter& operator=(const PerfCounter&) = delete;

  void start() override { readings_ = {take_reading()}; }
  void lap() override { readings_.push_back(take_reading()); }

  std::vector<int64_t> stop() override {
    std::vector<int64_t> laps;
    for (size_t i = 1; i < readings_.size(); ++i) {
      const Reading& before = readings_[i - 1];
      const Reading& after = readings_[i];
      // The counter pauses if the kernel multiplexes it, or moves the process to another kind of core.
      require(
          before.count >= 0 && after.count >= 0 &&
              after.enabled_ns - before.enabled_ns == after.running_ns - before.running_ns,
          "the hardware counter was off for some of the time; pin the command to one core, or use --counter callgrind");
      laps.push_back(after.count - before.count);
    }
    return laps;
  }

 private:
  struct Reading {
    int64_t count = -1;
    int64_t enabled_ns = 0;
    int64_t running_ns = 0;
  };

  Reading take_reading() const {
    Reading reading;
    return read(file_, &reading, sizeof reading) == sizeof reading ? reading : Reading{};
  }

  int file_;
  std::vector<Reading> readings_;
};

#ifdef CALLGRIND_DUMP_STATS

/// A program cannot read callgrind's count, so each lap writes a dump file. Toggling collection would miss other
/// threads.
class CallgrindCounter final : public Counter {
 public:
  explicit CallgrindCounter(std::filesystem::path folder) : folder_(std::move(folder)) {
    require(RUNNING_ON_VALGRIND != 0, "this process does not run under callgrind");
  }

  void start() override {
    CALLGRIND_START_INSTRUMENTATION;
    CALLGRIND_ZERO_STATS;
  }

  void lap() override {
    CALLGRIND_DUMP_STATS;
    ++dumps_;
  }

  std::vector<int64_t> stop() override {
    CALLGRIND_STOP_INSTRUMENTATION;
    std::vector<int64_t> laps;
    for (int dump = 1; dump <= dumps_; ++dump)
      laps.push_back(total_of(folder_ / fmt::format("callgrind.{}.{}", getpid(), dump)));
    return laps;
  }

 private:
  static int64_t total_of(const std::filesystem::path& dump) {
    constexpr std::string_view kTotals = "\ntotals: ";
    const std::string text = read_file(dump);
    const size_t place = text.rfind(kTotals);
    int64_t total = 0;
    require(
        place != std::string::npos &&
            std::from_chars(text.data() + place + kTotals.size(), text.data() + text.size(), total).ec == std::errc(),
        "callgrind's dump {} has no totals", dump.string());
    return total;
  }

  std::filesystem::path folder_;
  int dumps_ = 0;
};

#endif

}  // namespace

std::string perf_problem() {
  try {
    const std::unique_ptr<Counter> counter = make_counter(kPerf, {});
    counter->start();
    counter->lap();
    return counter->stop()[0] > 0 ? "" : "the hardware counter stays at 0";
  } catch (const Error& error) {
    return error.what();
  }
}

std::vector<std::string> callgrind_command(const std::filesystem::path& folder) {
  std::string pattern;
  for (const char c : folder.string()) pattern += c == '%' ? std::string("%%") : std::string(1, c);
  return {"valgrind",
          "--quiet",
          "--command-line-only=yes",
          "--tool=callgrind",
          "--instr-atstart=no",
          fmt::format("--callgrind-out-file={}/callgrind.%p", pattern)};
}

std::unique_ptr<Counter> make_counter(std::string_view name, [[maybe_unused]] const std::filesystem::path& folder) {
  if (name == kPerf) return make_perf_counter(PERF_TYPE_HARDWARE, PERF_COUNT_HW_INSTRUCTIONS);
  require(name == kCallgrind, "there is no counter '{}'; the counters are {} and {}", name, kPerf, kCallgrind);
#ifdef CALLGRIND_DUMP_STATS
  return std::make_unique<CallgrindCounter>(folder);
#else
  fail("this Fusee was built without Valgrind's headers; install valgrind, and build it again");
#endif
}

std::unique_ptr<Counter> make_perf_counter(uint32_t type, uint64_t config) {
  return std::make_unique<PerfCounter>(type, config);
}

}  // namespace fusee::gate
