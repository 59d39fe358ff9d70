#include "runtime/sized_plan.h"

#include <algorithm>

#include "shape/integer.h"

namespace fusee {
namespace {

/// In cycles. A plan must save more than waking the threads costs.
constexpr int64_t kLeastParallelPlan = 50'000;
constexpr int64_t kMostShares = 256;
/// A core's prefetcher reads past the end of its scratch, and would take the lines that the next core is writing.
constexpr int64_t kScratchGap = 4096;

}  // namespace

int64_t aligned_bytes(int64_t bytes) {
  return checked_mul(ceil_quotient(std::max<int64_t>(bytes, 0), kBufferAlignment), kBufferAlignment);
}

SizedPlan::SizedPlan(const Plan& plan, std::span<const int64_t> sizes) : sizes(sizes.begin(), sizes.end()) {
  std::vector<int64_t> slot_starts;
  for (const Dim& bytes : plan.slot_bytes) {
    slot_starts.push_back(arena_bytes);
    arena_bytes = checked_add(arena_bytes, aligned_bytes(bytes.evaluate(sizes)));
  }

  int64_t parallel_work = 0;
  for (const Step& step : plan.steps) {
    const int64_t tasks = step.tasks.evaluate(sizes);
    if (tasks <= 0) continue;
    const int64_t work = step.work.evaluate(sizes);
    const int64_t shares = std::clamp<int64_t>(work / Step::kLeastShare, 1, std::min(tasks, kMostShares));
    launches.push_back({&step, addresses.size(), tasks, ceil_quotient(tasks, shares)});
    if (shares > 1) parallel_work = checked_add(parallel_work, work);
    useful_threads = std::max(useful_threads, shares);
    scratch_bytes = std::max(scratch_bytes, aligned_bytes(step.scratch_bytes.evaluate(sizes)));
    for (const Location& location : step.buffers) {
      const int64_t start = location.space == Location::Space::kArena ? slot_starts[location.index] : 0;
      addresses.push_back({location.space, location.index, start + location.offset.evaluate(sizes)});
    }
  }
  if (parallel_work < kLeastParallelPlan) useful_threads = 1;
  if (useful_threads > 1) scratch_bytes = checked_add(scratch_bytes, kScratchGap);
}

}  // namespace fusee
