#include "schedule/overwrites.h"

#include <algorithm>

namespace fusee {
namespace {

using Space = Location::Space;

/// The kernel's number for the first of the step's buffers that lies there, or -1.
int buffer_at(const Step& step, Space space, int index) {
  const auto found = std::ranges::find_if(
      step.buffers, [&](const Location& location) { return location.space == space && location.index == index; });
  return found == step.buffers.end() ? -1 : static_cast<int>(found - step.buffers.begin());
}

/// Whether each element of `source` is read only by the iteration that stores the same element of `target`, or by a
/// stage before it in the same row.
bool replaces_as_it_reads(const LoopKernel& kernel, int source, int target) {
  const auto writer =
      std::ranges::find_if(kernel.stages, [&](const Stage& stage) { return stage.store.target.buffer == target; });
  if (writer == kernel.stages.end() || writer->kind != Stage::Kind::kMap) return false;
  for (auto stage = kernel.stages.begin(); stage != kernel.stages.end(); ++stage) {
    for (const Expr& expr : stage->store.value.exprs) {
      if (expr.kind != Expr::Kind::kLoad || expr.buffer != source) continue;
      if (stage > writer || stage->columns != writer->columns || expr.position != writer->store.target.position) {
        return false;
      }
    }
  }
  return true;
}

bool shares_memory_safely(const Kernel& kernel, int source, int target) {
  if (const auto* scatter = std::get_if<ScatterKernel>(&kernel.body)) {
    return scatter->base == source && scatter->target == target && scatter->index != source &&
           scatter->updates != source;
  }
  const auto* loops = std::get_if<LoopKernel>(&kernel.body);
  return loops && replaces_as_it_reads(*loops, source, target);
}

}  // namespace

std::vector<Overwrite> safe_overwrites(const Schedule& schedule, std::span<const Overwrite> wanted) {
  const Plan& plan = schedule.plan;
  if (wanted.empty() || !plan.loops.empty()) return {};
  std::vector<int> last_read(plan.inputs.size(), -1);
  std::vector<int> first_write(plan.outputs.size(), -1);
  int last_fault = -1;
  for (int index = 0; index < std::ssize(plan.steps); ++index) {
    for (const Location& location : plan.steps[index].buffers) {
      if (location.space == Space::kInput) last_read[location.index] = index;
      if (location.space == Space::kOutput && first_write[location.index] < 0) first_write[location.index] = index;
    }
    if (schedule.sources[index].may_fault) last_fault = index;
  }

  std::vector<Overwrite> safe;
  for (const auto [output, input] : wanted) {
    const int write = first_write[output];
    if (write < 0 || last_read[input] > write) continue;
    const Step& step = plan.steps[write];
    const Kernel& kernel = schedule.kernels[step.kernel];
    const int source = buffer_at(step, Space::kInput, input);
    const int target = buffer_at(step, Space::kOutput, output);
    if (source >= 0 && (step.buffers[target].offset != 0 || !shares_memory_safely(kernel, source, target))) continue;
    const bool updates_by_index = source >= 0 && std::holds_alternative<ScatterKernel>(kernel.body);
    if (write > last_fault || updates_by_index) safe.push_back({output, input});
  }
  return safe;
}

}  // namespace fusee
