// The matrix of a benchmark run: expands models and axes into experiments, and divides those among machines.
#pragma once

#include "tools/bench/record.h"

namespace fusee::bench {

/// An engine with its options, parsed from text such as "fusee:freeze,effort=max".
struct Engine {
  /// Throws an Error for an option that the engine does not take.
  explicit Engine(std::string text);

  bool is_fusee() const { return name == "fusee" || name == "fusee-jit" || name == "fusee-onnx"; }
  /// Whether it runs a module's ONNX export.
  bool reads_onnx() const { return name == "onnxruntime" || name == "openvino" || name == "fusee-onnx"; }

  std::string text;
  std::string name;
  std::vector<std::pair<std::string, std::string>> options;  ///< An option without a value gets "on".
};

// The suite names under which a user's model files and Python functions are recorded.
inline constexpr std::string_view kFiles = "file";
inline constexpr std::string_view kFunctions = "python";

struct ModelName {
  std::string suite;
  std::string name;
};

/// The axes of a run, as they were typed. An empty axis takes its default.
struct Axes {
  std::vector<std::string> suites;
  std::vector<ModelName> models;
  std::vector<std::string> filters;
  std::vector<std::string> excludes;
  std::vector<std::string> accelerators;
  std::vector<std::string> engines;
  std::vector<std::string> tests;
  std::vector<int> batch_sizes;
  std::vector<std::string> shapes;  ///< Each is one or more NAME=1x128, joined by "+".
  std::vector<int> threads;
  std::vector<int> prompt_tokens;
  std::vector<int> reply_tokens;
};

/// Experiments that differ only in their engine. They take turns, on one machine.
using Group = std::vector<Key>;

struct Matrix {
  size_t experiment_configs = 0;
  size_t model_configs = 0;
  std::vector<Group> groups;
  std::vector<std::pair<Key, std::string>> left_out;  ///< With the reasons.

  /// A hash of the experiments, which is the same in all the partitions of a run.
  std::string fingerprint() const;
};

/// Lists the experiments, without reading any file. Throws an Error for an unknown suite or a bad pattern, or if no
/// model is selected.
Matrix expand(const Axes& axes);

/// The part of a matrix that one job runs.
struct Partition {
  int total = 1;
  int id = 0;

  /// A missing `total` or `id` is taken from the Slurm array or Kubernetes indexed job that this process is part of.
  static Partition find(std::optional<int> total, std::optional<int> id);
  std::vector<Group> share_of(const Matrix& matrix) const;
};

/// Whether `name` ends with the lower-case `suffix`, ignoring case.
bool has_suffix(std::string_view name, std::string_view suffix);

}  // namespace fusee::bench
