// Runs the steps and loops of a sized plan on a team of threads.
#pragma once

#include <span>

#include "runtime/arena.h"
#include "runtime/code.h"
#include "runtime/executor.h"
#include "runtime/segments.h"

namespace fusee {

/// What to record of a run.
struct RunProbes {
  /// To trace the run, the images of its kernels. Each step then gets a span with its kernel's name, except that a
  /// loop's trips after the first share one span.
  std::span<const KernelImage> traced;
  /// To time the kernels, a total for each. A step counts from the barrier before it to the barrier after it.
  std::span<double> kernel_seconds;
};

/// Runs all of a plan's steps in one parallel region, or in one region for each segment. Throws the fault of the
/// earliest step that met one, or the exception of the interruption check.
void run_plan(const SizedPlan& plan, std::span<const KernelFunction> code, std::span<const void* const> inputs,
              std::span<void* const> outputs, ArenaPool& arenas, Executor& executor, int threads,
              const RunProbes& probes = {}, std::span<const Segment> segments = {}, const SegmentHook& hook = {},
              RunProgress* progress = nullptr);

}  // namespace fusee
