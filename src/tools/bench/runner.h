// Runs a group of benchmark experiments, each in its own worker process.
#pragma once

#include <filesystem>
#include <functional>
#include <optional>

#include "tools/bench/matrix.h"

namespace fusee::bench {

/// How experiments are run. docs/reference/benchmarks.md says what a worker is told, and what it answers.
struct Method {
  int repeat = 10;
  int iterations = 1;  ///< Calls per sample. 0 means as many as take about a quarter of a second.
  double timeout_seconds = 1800;
  std::optional<double> tolerance;
  bool keep_cache = false;
  double timestamp = 0;
  std::string matrix;  ///< The matrix's fingerprint, if the run has partitions.
  Partition partition;

  std::string fusee_version;
  /// The commands that start a worker. The job is appended to them as one JSON argument.
  std::vector<std::string> native_worker;
  std::vector<std::string> python_worker;
};

struct Outcome {
  Key key;
  std::string line;   ///< For the results file.
  std::string error;  ///< Empty after a success.
  double first_call_seconds = 0;
  double median_seconds = 0;
  std::optional<double> tokens_per_second;  ///< In generation.
  bool verified = false;
};

/// Called before each stage of an experiment.
using Progress = std::function<void(const Key&, std::string_view stage)>;

/// Starts a process for each experiment, and has them take turns while the others are suspended.
/// `finished` gets each outcome as soon as it is known.
void run_group(const Group& group, const Method& method, const Progress& progress,
               const std::function<void(const Outcome&)>& finished);

}  // namespace fusee::bench
