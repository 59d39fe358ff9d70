#pragma once

#include "tools/bench/record.h"

namespace fusee::bench {

/// "fusee:freeze,effort=max"
struct Engine {
  /// Throws an Error for an option that the engine does not take.
  explicit Engine(std::string text);

  bool is_fusee() const { return name == "fusee" || name == "fusee-jit" || name == "fusee-onnx"; }
  /// Whether it runs a module's ONNX export.
  bool reads_onnx() const { return name == "onnxruntime" || name == "openvino" || name == "fusee-onnx"; }

  std::string text;
  std::string name;
  std::vector<std::pair<std::string, std::string>> options;  ///< One without a value is "on".
};

// The suites of the models that are not Fusee's own.
inline constexpr std::string_view kFiles = "file";
inline constexpr std::string_view kFunctions = "python";

struct ModelName {
  std::string suite;
  std::string name;
};

/// The axes of a run, as they were typed. Each that is empty has a default.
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
};

/// Experiments that differ only in their engine. They take turns, on one machine.
using Group = std::vector<Key>;

struct Matrix {
  size_t experiment_configs = 0;
  size_t model_configs = 0;
  std::vector<Group> groups;
  std::vector<std::pair<Key, std::string>> left_out;  ///< With the reasons.

  /// The same for all the partitions of a run.
  std::string fingerprint() const;
};

/// It reads no file. Throws an Error for an unknown suite or a bad pattern, or if no model is selected.
Matrix expand(const Axes& axes);

struct Partition {
  int total = 1;
  int id = 0;

  /// What is not given comes from a Slurm array or a Kubernetes indexed job, if this is part of one.
  static Partition find(std::optional<int> total, std::optional<int> id);
  std::vector<Group> share_of(const Matrix& matrix) const;
};

/// Whether a file's name ends so, in either case.
bool has_suffix(std::string_view name, std::string_view suffix);

}  // namespace fusee::bench
