// Counts the user-space instructions of this process, with hardware counters (perf) or with callgrind.
#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

namespace fusee::gate {

class Counter {
 public:
  virtual ~Counter() = default;
  virtual void start() = 0;
  /// Ends a lap, and begins the next.
  virtual void lap() = 0;
  /// The count of each lap that has ended.
  virtual std::vector<int64_t> stop() = 0;
};

inline constexpr std::string_view kPerf = "perf";
inline constexpr std::string_view kCallgrind = "callgrind";

/// Why hardware counters cannot be used. Empty if they can.
std::string perf_problem();

/// The prefix that runs a command under callgrind, with the dumps going to `folder`.
std::vector<std::string> callgrind_command(const std::filesystem::path& folder);

/// `name` is kPerf, which misses the threads that exist already, or kCallgrind. Throws an Error if it cannot count.
std::unique_ptr<Counter> make_counter(std::string_view name, const std::filesystem::path& folder);

/// Counts any event of perf_event_open(2).
std::unique_ptr<Counter> make_perf_counter(uint32_t type, uint64_t config);

}  // namespace fusee::gate
