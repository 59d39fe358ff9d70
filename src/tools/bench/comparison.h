// Computes speed-ups and regressions from benchmark records, with the formulas of PyTorch/XLA's aggregator.
#pragma once

#include <map>
#include <set>
#include <span>

#include "tools/bench/record.h"

namespace fusee::bench {

/// A value and its standard deviation.
struct Estimate {
  double value = 0;
  double error = 0;
};

Estimate geometric_mean(std::span<const Estimate> values);

/// Which records a report uses, and how it compares them.
struct Selection {
  /// The first is the baseline. If empty, the back ends are taken from the records.
  std::vector<std::string> backends;
  std::string accelerator;  ///< "cpu", "cuda" or a part of the device's name. Empty for any.
  std::string test = "eval";
  bool compile_time = false;
  bool latest_baseline = false;
};

/// The speed-up of each model: the geometric mean over its batch sizes, shapes and thread counts.
using Speedups = std::map<std::string, Estimate>;

/// The records with one timestamp, or those of one matrix's partitions.
struct Run {
  double timestamp = 0;
  /// For each back end, its speed-ups, or nullopt if the run has no result for it.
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

/// Compares each experiment's latest result with its oldest one, or with `latest_baseline` with the previous one. An
/// experiment has regressed if it now fails, or if its slowdown less one standard deviation is over `percent`.
Regressions find_regressions(std::span<const Record> records, const Selection& selection, double percent);

}  // namespace fusee::bench
