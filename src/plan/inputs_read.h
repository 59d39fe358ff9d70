// Finds the inputs that a plan needs.
#pragma once

#include <vector>

#include "plan/plan.h"

namespace fusee {

/// For each of the plan's inputs, whether a step reads it.
std::vector<bool> inputs_read_by(const Plan& plan);

}  // namespace fusee
