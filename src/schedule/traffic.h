#pragma once

#include <numeric>
#include <span>
#include <vector>

#include "schedule/schedule.h"

namespace fusee {

/// What one run of a step must do, whatever its config.
struct Traffic {
  /// Floating-point operations. A special function counts as the instructions that compute it.
  double flops = 0;
  /// What is read or written of each of the step's buffers. An element counts once.
  std::vector<double> buffer_bytes;
  /// The part of that which is in the graph's inputs, mostly weights.
  double input_bytes = 0;

  double bytes() const { return std::reduce(buffer_bytes.begin(), buffer_bytes.end()); }
};

Traffic traffic(const Schedule& schedule, size_t step, std::span<const int64_t> sizes);

/// The operations in one of the kernel's multiply-adds, over those in one of float32.
double instruction_width(const Kernel& kernel, const Target& target);

}  // namespace fusee
