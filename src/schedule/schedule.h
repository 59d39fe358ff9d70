#pragma once

#include <string>
#include <vector>

#include "graph/graph.h"
#include "plan/plan.h"
#include "schedule/cost_model.h"
#include "schedule/kernel.h"
#include "schedule/pair.h"

namespace fusee {

/// A plan, with its kernels and with what they stand for in the graph.
struct Schedule {
  struct Operand {
    int buffer = 0;  ///< The same in every schedule of one graph.
    Type type;
    bool written = false;
  };

  struct Source {
    std::vector<Operand> operands;  ///< One for each of the step's buffers.
    std::vector<NodeId> nodes;      ///< Those that it computes, operands first.
    /// In one call, at the hints. A loop that has a condition counts as one trip.
    int64_t runs = 1;
    bool may_fault = false;
  };

  /// The memory of a buffer, and of those that lie in it.
  struct Life {
    Location::Space space;
    Dim bytes;
    size_t first_step = 0;
    size_t last_step = 0;
  };

  Plan plan;
  std::vector<Source> sources;       ///< One for each step.
  std::vector<Kernel> kernels;       ///< No two are equal. The steps name them.
  std::vector<uint64_t> identities;  ///< For each kernel, a hash of all but its config.
  std::vector<Pair> pairs;
  std::vector<Life> lives;

  /// "matmul_3"
  std::string name(int kernel) const;
  /// Brings the steps up to date, after configs in `kernels` have changed.
  void fit_steps(const CostModel& costs);
};

/// For a graph that has been through the passes. The kernels have their default configs.
Schedule schedule(const Graph& graph, const CostModel& costs, const FusionPolicy& policy = {});

/// Sets the fields of `step` that depend on its kernel's config.
void fit_step(Step& step, const Kernel& kernel, const CostModel& costs);

/// The steps and the arena, for people. `prefix` comes before each kernel's name.
std::string to_string(const Schedule& schedule, std::string_view prefix = {});

}  // namespace fusee
