// Splits a run into segments, between which the caller can free inputs and allocate outputs. That lowers the peak
// memory of a backward pass.
#pragma once

#include <functional>
#include <vector>

#include "runtime/sized_plan.h"

namespace fusee {

/// A range of a plan's launches. No loop crosses its boundaries.
struct Segment {
  size_t begin = 0;
  size_t end = 0;
  std::vector<int> spent_inputs;  ///< Inputs that neither this segment nor a later one reads.
  std::vector<int> new_outputs;   ///< Outputs that are not yet written, and need memory from this segment on.
};

/// Called before each segment, on the caller's thread, while no kernel runs.
using SegmentHook = std::function<void(const Segment&)>;

/// Splits a plan into segments. Each output is in the `new_outputs` of exactly one segment, and each input that the
/// last segment does not read is in the `spent_inputs` of exactly one.
std::vector<Segment> segments_of(const Plan& plan, const SizedPlan& sized);

}  // namespace fusee
