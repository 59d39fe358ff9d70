// Splits a run into segments, between which the caller can free inputs and allocate outputs. That lowers the peak
// memory of a backward pass.
#pragma once

#include <functional>
#include <vector>

#include "runtime/sized_plan.h"

namespace fusee {

/// Some of a plan's launches. It holds each of its loops whole.
struct Segment {
  size_t begin = 0;
  size_t end = 0;
  std::vector<int> spent_inputs;  ///< Nothing reads them from here on.
  std::vector<int> new_outputs;   ///< Nothing has written them yet, and they must have memory now.
};

/// Called before each segment, on the caller's thread, while no kernel runs.
using SegmentHook = std::function<void(const Segment&)>;

/// Each input that is spent before the last segment is in one list, and so is each output.
std::vector<Segment> segments_of(const Plan& plan, const SizedPlan& sized);

}  // namespace fusee
