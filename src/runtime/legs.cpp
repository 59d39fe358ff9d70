#include "runtime/legs.h"

namespace fusee {
namespace {

/// A leg's outputs. Less would not pay for waking the threads again.
constexpr int64_t kLeastLegBytes = int64_t{4} << 20;

}  // namespace

std::vector<Leg> legs_of(const Plan& plan, const SizedPlan& sized) {
  std::vector<Leg> legs(1);
  std::vector<size_t> spent_at(plan.inputs.size());
  std::vector<bool> written(plan.outputs.size());
  int64_t bytes = 0;
  for (size_t i = 0; i < sized.launches.size(); ++i) {
    const std::vector<Location>& buffers = sized.launches[i].step->buffers;
    std::vector<int> fresh;
    int64_t own = 0;
    for (const Location& location : buffers) {
      if (location.space != Location::Space::kOutput || written[location.index]) continue;
      written[location.index] = true;
      fresh.push_back(location.index);
      own += plan.outputs[location.index].type.bytes().evaluate(sized.sizes);
    }
    if (own > 0 && bytes + own > kLeastLegBytes && i > 0 && sized.loops.empty()) {
      legs.back().end = i;
      legs.push_back({.begin = i});
      bytes = 0;
    }
    bytes += own;
    legs.back().new_outputs.insert(legs.back().new_outputs.end(), fresh.begin(), fresh.end());
    for (const Location& location : buffers) {
      if (location.space == Location::Space::kInput) spent_at[location.index] = legs.size();
    }
  }
  legs.back().end = sized.launches.size();
  for (int output = 0; output < std::ssize(written); ++output) {
    if (!written[output]) legs.back().new_outputs.push_back(output);
  }
  for (int input = 0; input < std::ssize(spent_at); ++input) {
    if (spent_at[input] < legs.size()) legs[spent_at[input]].spent_inputs.push_back(input);
  }
  return legs;
}

}  // namespace fusee
