#pragma once

#include <map>
#include <set>
#include <span>

#include "tools/bench/record.h"

// Speed-ups from records, by the formulas of PyTorch/XLA's aggregator.
namespace fusee::bench {

/// With its standard deviation.
struct Estimate {
  double value = 0;
  double error = 0;
};

Estimate geometric_mean(std::span<const Estimate> values);

struct Selection {
  /// The first is the baseline. If empty, those that the records have.
  std::vector<std::string> backends;
  std::string accelerator;  ///< Its type, or a part of its model's name. Empty for any.
  std::string test = "eval";
  bool compile_time = false;
  bool latest_baseline = false;
};

/// By model. Over several batch sizes, shapes or thread counts, it is their geometric mean.
using Speedups = std::map<std::string, Estimate>;

/// The records with one timestamp, or those of one matrix's partitions.
struct Run {
  double timestamp = 0;
  /// For each back end. Empty if the run says nothing of it.
  std::vector<std::optional<Speedups>> speedups;
};

struct Comparison {
  std::vector<std::string> backends;
  std::vector<Run> runs;  ///< The oldest first.
  /// The experiments that give no speed-up in some run, each with the reason.
  std::set<std::string> left_out;
};

Comparison compare(std::span<const Record> records, const Selection& selection);

struct Regressions {
  size_t compared = 0;
  std::vector<std::string> found;
};

/// Judges the latest result of each experiment against its own oldest, or with `latest_baseline` the one before it.
/// It has regressed if it fails now, or if it is over `percent` slower with a standard deviation to spare.
Regressions find_regressions(std::span<const Record> records, const Selection& selection, double percent);

}  // namespace fusee::bench
