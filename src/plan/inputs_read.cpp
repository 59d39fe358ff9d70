#include "plan/inputs_read.h"

#include <algorithm>

namespace fusee {

std::vector<bool> inputs_read_by(const Plan& plan) {
  std::vector<bool> read(plan.inputs.size());
  const auto note = [&](const Location& location) {
    if (location.space == Location::Space::kInput) read[location.index] = true;
  };
  for (const Step& step : plan.steps) std::ranges::for_each(step.buffers, note);
  for (const Loop& loop : plan.loops) {
    note(loop.first_condition.value_or(loop.index));
    note(loop.next_condition.value_or(loop.index));
  }
  return read;
}

}  // namespace fusee
