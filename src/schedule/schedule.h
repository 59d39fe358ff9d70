// Scheduling: turns a graph into kernels, and a plan that runs them. It fuses, groups, assigns buffers and lists steps.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "schedule/backend.h"
#include "schedule/buffers.h"
#include "schedule/candidate.h"

namespace fusee {

/// A plan, with its kernels and with what they stand for in the graph.
struct Schedule {
  struct Operand {
    BufferId buffer = 0;  ///< The same in every schedule of one graph.
    Type type;
    bool written = false;
  };

  /// What tuning and reports need to know of a step, and the runtime does not.
  struct StepInfo {
    std::vector<Operand> operands;  ///< One for each of the step's buffers.
    std::vector<NodeId> nodes;      ///< The nodes that the step computes, operands first.
    /// How often the step runs in one call, at the hints. A loop that has a condition counts as one trip.
    int64_t runs = 1;
    bool fits_hints = true;  ///< As in schedule/phases.h.
  };

  Plan plan;
  std::vector<StepInfo> step_infos;
  std::vector<Kernel> kernels;       ///< No two are equal. The steps name them.
  std::vector<uint64_t> identities;  ///< For each kernel, a hash of all but its config.
  std::vector<FusionCandidate> candidates;
  std::vector<BufferLifetime> lifetimes;

  /// A kernel's name, such as "matmul_3".
  std::string name(int kernel) const;
  /// Brings the steps up to date, after configs in `kernels` have changed.
  void fit_steps(const Backend& backend);
};

/// For a graph that has been through the back end's passes. The kernels have their default configs.
Schedule schedule(const Graph& graph, const Backend& backend, const FusionPolicy& policy = {},
                  std::span<const OutputAlias> aliases = {});

/// The steps and the arena, for people. `prefix` comes before each kernel's name.
std::string to_string(const Schedule& schedule, std::string_view prefix = {});

}  // namespace fusee
