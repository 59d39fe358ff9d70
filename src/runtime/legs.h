#pragma once

#include <functional>
#include <vector>

#include "runtime/sized_plan.h"

namespace fusee {

/// A part of a plan's launches, before which the caller can trade tensors that are done with for new ones.
struct Leg {
  size_t begin = 0;
  size_t end = 0;
  std::vector<int> spent_inputs;  ///< Nothing reads them from here on.
  std::vector<int> new_outputs;   ///< Nothing has written them yet, and they must have memory now.
};

/// Called before each leg, on the caller's thread, while no kernel runs.
using Relay = std::function<void(const Leg&)>;

/// Each input that is spent before the last leg is in one list, and so is each output. A plan with loops is one leg.
std::vector<Leg> legs_of(const Plan& plan, const SizedPlan& sized);

}  // namespace fusee
