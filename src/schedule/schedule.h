#pragma once

#include <string>
#include <unordered_map>
#include <vector>

#include "graph/graph.h"
#include "plan/plan.h"
#include "schedule/cost_model.h"
#include "schedule/kernel.h"

namespace fusee {

/// The distinct kernels of a program.
class KernelTable {
 public:
  /// The index of this kernel, or of an equal one.
  int add(Kernel kernel);

  const std::vector<Kernel>& kernels() const { return kernels_; }
  /// "matmul_3"
  std::string name(int index) const;

 private:
  std::vector<Kernel> kernels_;
  std::unordered_map<std::string, int> indices_;
};

/// The plan for a graph that has been through the passes. Its steps name kernels in `table`.
Plan schedule(const Graph& graph, const CostModel& costs, bool fuse, KernelTable& table);

/// The steps and the arena, for people.
std::string to_string(const Plan& plan, const KernelTable& table);

}  // namespace fusee
