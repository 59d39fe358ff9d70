// The figures of reports: what a compilation's kernels and fusions are, and what they measure.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "compiler/compilation.h"
#include "cpu/timing/roofline.h"

namespace fusee {

struct KernelRow {
  std::string name;
  std::vector<std::string> ops;
  std::vector<std::string> modules;  ///< The source modules of all its calls.
  std::string shapes;                ///< "f32[128, 768] f32[768] -> f32[128, 768]"
  int calls = 0;
  Traffic traffic;
  double roofline_seconds = 0;
  std::string config;
  std::vector<tune::Timing> timings;        ///< Fastest first. It is empty for a kernel that could not be timed.
  std::vector<tune::Footprint> footprints;  ///< On a GPU, one for each timing.
  std::string failure;                      ///< Why the kernel could not be timed.
  bool raced = false;                       ///< Whether tuning had tried other configs before this report.
  size_t graph = 0;                         ///< In a report of several, its graph's position.

  /// The time of one call with the chosen config, or 0 if that was not timed.
  double seconds() const;
};

/// The memory that a run uses, at the sizes that the graph was compiled for.
struct MemoryUse {
  struct Moment {
    std::string kernel;
    int64_t live_bytes = 0;  ///< The intermediates that this step or a later one needs.
  };

  std::vector<Moment> steps;
  int64_t arena_bytes = 0;
  int64_t input_bytes = 0;  ///< The inputs that the run reads, weights included.
  int64_t output_bytes = 0;
};

struct KernelReport {
  std::vector<KernelRow> rows;
  MemoryUse memory;
  cpu::Roofline roofline;
  std::string device;
};

struct FusionRow {
  std::string_view kind;
  std::string producer;
  std::string consumer;
  int count = 0;  ///< The number of equal fusion candidates that the row stands for.
  std::optional<tune::FusionRecord> measured;
  bool fused = false;
  std::string reason;
};

/// Times every kernel. For each kernel that `searched` selects, it first tries configs until none is left, and adopts
/// the best.
KernelReport report_kernels(Compilation& compilation, const std::function<bool(const KernelRow&)>& searched,
                            Executor& executor, const tune::Observer& observer = {});

/// Lists the fusion candidates that `wanted` selects. With `measure`, it first times those that have no verdict yet,
/// and adopts the new verdicts.
std::vector<FusionRow> report_fusions(Compilation& compilation, const std::function<bool(const FusionRow&)>& wanted,
                                      bool measure, Executor& executor, const tune::Observer& observer = {});

}  // namespace fusee
