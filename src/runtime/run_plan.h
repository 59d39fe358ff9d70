#pragma once

#include <span>

#include "runtime/arena.h"
#include "runtime/code.h"
#include "runtime/executor.h"
#include "runtime/segments.h"

namespace fusee {

/// Runs all of a plan's steps in one parallel region, or in one for each segment. Throws the fault of the earliest step
/// that met one, or what the interruption check threw. With `traced`, the images of `code`, each step is a span with
/// its kernel's name, and a loop's trips after the first are one span.
void run_plan(const SizedPlan& plan, std::span<const KernelFunction> code, std::span<const void* const> inputs,
              std::span<void* const> outputs, ArenaPool& arenas, Executor& executor, int threads,
              std::span<const KernelImage> traced = {}, std::span<const Segment> segments = {},
              const SegmentHook& hook = {});

}  // namespace fusee
