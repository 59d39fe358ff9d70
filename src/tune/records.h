// The results of tuning on one kind of machine, as the store keeps them.
#pragma once

#include <algorithm>
#include <cstdint>
#include <map>
#include <string>
#include <vector>

namespace fusee::tune {

/// A hash of what was measured.
using Key = uint64_t;

struct Timing {
  /// The store's format depends on these values.
  enum class State : uint8_t {
    kJudged = 0,
    kOpen = 1,      ///< Its race ended before it had won or lost.
    kRejected = 2,  ///< It did not compile, or gave other bits. It has no time.
  };

  std::string config;
  State state = State::kJudged;
  double seconds = 0;
  double error = 0;
  int rounds = 0;
  int registers = 0;
  int spills = 0;
  int64_t code_bytes = 0;
  double compile_seconds = 0;
  int64_t work = 0;  ///< The cost model's cycles, which tell apart the sizes of a symbolic kernel.
};

struct KernelRecord {
  /// Empty if nothing has been timed.
  std::string chosen;
  /// The cost model's cycles at the sizes where the choice was made. The choice also serves sizes within a factor of
  /// two.
  int64_t work = 0;
  std::vector<Timing> timings;

  const Timing* find(std::string_view config) const {
    const auto found = std::ranges::find(timings, config, &Timing::config);
    return found == timings.end() ? nullptr : &*found;
  }
};

struct FusionRecord {
  bool fused = false;
  double separate_seconds = 0;
  double fused_seconds = 0;
};

struct GraphRecord {
  double seconds_spent = 0;
  /// Whether nothing is left to try.
  bool complete = false;
};

struct Records {
  std::map<Key, KernelRecord> kernels;
  std::map<Key, FusionRecord> fusions;
  std::map<Key, GraphRecord> graphs;

  size_t size() const { return kernels.size() + fusions.size() + graphs.size(); }
  bool empty() const { return size() == 0; }
};

/// Results hold only where all of these are equal.
struct Platform {
  std::string cpu;
  std::string isa;
  int threads = 1;
  std::string generator;  ///< The code generator's version.
};

}  // namespace fusee::tune
