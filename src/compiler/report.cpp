#include "compiler/report.h"

#include <algorithm>
#include <array>
#include <ranges>

#include "cuda/runtime/gpu.h"
#include "passes/rewrite.h"
#include "runtime/sized_plan.h"

namespace fusee {
namespace {

void add_once(std::vector<std::string>& list, std::string item) {
  if (!item.empty() && std::ranges::find(list, item) == list.end()) list.push_back(std::move(item));
}

std::string op_of(const Node& node) { return node.origin.op.empty() ? std::string(name_of(node.op)) : node.origin.op; }

/// At the sizes that the kernel is timed for.
std::string shapes_of(const Schedule::StepInfo& info, std::span<const int64_t> sizes) {
  std::array<std::string, 2> sides;
  for (const Schedule::Operand& operand : info.operands) {
    std::string& side = sides[operand.written ? 1 : 0];
    const std::vector<int64_t> shape = evaluate(operand.type.shape, sizes);
    side += (side.empty() ? "" : " ") + to_string(Type{operand.type.dtype, {shape.begin(), shape.end()}});
  }
  return fmt::format("{}{}-> {}", sides[0], sides[0].empty() ? "" : " ", sides[1]);
}

/// Fills in the fields that need no measurement.
KernelRow describe_kernel(const tune::Choices& choices, int kernel) {
  const Schedule& schedule = choices.schedule();
  const std::vector<size_t>& steps = choices.uses()[kernel].steps;
  KernelRow row{.name = schedule.name(kernel),
                .shapes = shapes_of(schedule.step_infos[steps[0]], choices.device().hints()),
                .calls = static_cast<int>(std::min<int64_t>(choices.uses()[kernel].calls, INT32_MAX)),
                .traffic = traffic(schedule, steps[0], choices.device().hints()),
                .raced = choices.kernel_record(kernel).timings.size() > 1};
  for (const size_t step : steps) {
    const std::vector<NodeId>& nodes = schedule.step_infos[step].nodes;
    const auto works = [&](NodeId id) {
      const Node& node = choices.graph()[id];
      return !node.operands.empty() && !node.is<op::View>();
    };
    // Equal views and constants are interned as one node, whose origin may be elsewhere in the model.
    const bool only_moves = std::ranges::none_of(nodes, works);
    for (const NodeId id : nodes) {
      if (!works(id) && !(only_moves && id == nodes.back())) continue;
      const std::string ops = op_of(choices.graph()[id]);
      for (const auto op : std::views::split(ops, kOpSeparator)) add_once(row.ops, {op.begin(), op.end()});
      add_once(row.modules, choices.graph()[id].origin.module);
    }
  }
  if (row.ops.empty()) row.ops.emplace_back("copy");
  return row;
}

MemoryUse memory_use(const Schedule& schedule, std::span<const int64_t> sizes) {
  MemoryUse use{.arena_bytes = SizedPlan(schedule.plan, sizes).arena_bytes};
  std::vector<int64_t> changes(schedule.step_infos.size() + 1);
  for (const BufferLifetime& lifetime : schedule.lifetimes) {
    const int64_t bytes = lifetime.bytes.evaluate(sizes);
    if (lifetime.space == Location::Space::kArena) {
      changes[lifetime.first_step] += bytes;
      changes[lifetime.last_step + 1] -= bytes;
    } else {
      (lifetime.space == Location::Space::kInput ? use.input_bytes : use.output_bytes) += bytes;
    }
  }
  int64_t live = 0;
  for (const Step& step : schedule.plan.steps) {
    live += changes[use.steps.size()];
    use.steps.push_back({schedule.name(step.kernel), live});
  }
  return use;
}

/// From what the GPU states of itself, without its tensor cores.
cpu::Roofline roofline_of(const cuda::Gpu& gpu) {
  return {.flops = gpu.peak_flops(),
          .memory_bytes_per_second = gpu.peak_bytes_per_second(),
          .memory_rate_includes_writes = true};
}

/// The node's own op is added where the source op does not tell the two apart.
std::string label(const Node& node, const Node& other) {
  std::string text = op_of(node);
  if (!node.origin.op.empty() && node.origin.op == other.origin.op) text += fmt::format(" ({})", name_of(node.op));
  return node.origin.module.empty() ? text : text + " in " + node.origin.module;
}

std::string reason_for(const tune::CandidateGroup& group, const tune::FusionRecord* record) {
  const FusionCandidate& candidate = group.candidates[0];
  if (!candidate.legal()) return fmt::format("not legal: {}", candidate.obstacle);
  if (!record) return "cost model; not measured" + (group.hindrance.empty() ? "" : ": " + group.hindrance);
  const std::string_view finding = record->fused_seconds < record->separate_seconds ? "faster" : "slower";
  if (record->fused != candidate.fused) return fmt::format("measured: {} fused, against the cost model", finding);
  if (record->fused == (finding == "faster")) return fmt::format("measured: {} fused", finding);
  return fmt::format("measured: {} fused, but not clearly or not in the whole call, so the cost model stands", finding);
}

FusionRow describe_candidate(const tune::Choices& choices, int index) {
  static constexpr auto kKinds =
      std::to_array<std::string_view>({"inline", "epilogue", "recompute", "rows", "sibling"});
  const tune::CandidateGroup& group = choices.groups()[index];
  const FusionCandidate& candidate = group.candidates[0];
  const Node& producer = choices.graph()[candidate.producer];
  const Node& consumer = choices.graph()[candidate.consumer];
  const tune::FusionRecord* record = candidate.legal() ? choices.fusion_record(index) : nullptr;
  return {.kind = kKinds[static_cast<size_t>(candidate.kind)],
          .producer = label(producer, consumer),
          .consumer = label(consumer, producer),
          .count = static_cast<int>(group.candidates.size()),
          .measured = record ? std::optional(*record) : std::nullopt,
          .fused = record ? record->fused : candidate.fused,
          .reason = reason_for(group, record)};
}

}  // namespace

double KernelRow::seconds() const {
  const auto chosen = std::ranges::find(timings, config, &tune::Timing::config);
  return chosen == timings.end() ? 0 : chosen->seconds;
}

KernelReport report_kernels(Compilation& compilation, const std::function<bool(const KernelRow&)>& searched,
                            Executor& executor, const tune::Observer& observer) {
  KernelReport report{.device = compilation.device().name()};
  compilation.survey(executor, observer, [&](tune::Tuner& tuner, const tune::Choices& choices) {
    std::set<int> to_search;
    for (int kernel = 0; kernel < std::ssize(choices.uses()); ++kernel) {
      if (searched(report.rows.emplace_back(describe_kernel(choices, kernel)))) to_search.insert(kernel);
    }
    const Target& target = compilation.settings().target;
    const int threads = std::max(compilation.settings().threads, 1);
    const auto measure_roofline = [&] {
      return target.is_gpu() ? roofline_of(cuda::Gpu::get(compilation.settings().gpu))
                             : cpu::Roofline::measure(target.isa, {&executor, threads});
    };
    measure_roofline();
    tuner.survey_kernels(to_search);
    report.roofline = measure_roofline();
    report.memory = memory_use(choices.schedule(), choices.device().hints());
    const cpu::Residence residence = cpu::residence_of(choices.schedule(), choices.device().hints(), threads);

    for (int index = 0; index < std::ssize(report.rows); ++index) {
      KernelRow& row = report.rows[index];
      const Kernel& kernel = choices.schedule().kernels[index];
      row.config = kernel.config_text();
      if (tuner.failures().contains(index)) row.failure = tuner.failures().at(index);
      row.timings = choices.kernel_record(index).timings;
      std::erase_if(row.timings, [](const tune::Timing& timing) { return timing.seconds <= 0; });
      std::ranges::sort(row.timings, {}, &tune::Timing::seconds);
      for (const tune::Timing& timing : row.timings) {
        const Kernel timed = kernel.with_config(timing.config).value_or(kernel);
        if (const auto footprint = choices.device().footprint(timed)) row.footprints.push_back(*footprint);
      }
      row.roofline_seconds = report.roofline.least_seconds(kernel, row.traffic, target, residence);
    }
  });
  return report;
}

std::vector<FusionRow> report_fusions(Compilation& compilation, const std::function<bool(const FusionRow&)>& wanted,
                                      bool measure, Executor& executor, const tune::Observer& observer) {
  std::vector<FusionRow> rows;
  compilation.survey(executor, observer, [&](tune::Tuner& tuner, const tune::Choices& choices) {
    std::vector<int> groups;
    for (int group = 0; group < std::ssize(choices.groups()); ++group) {
      if (wanted(describe_candidate(choices, group))) groups.push_back(group);
    }
    const auto position = [&](int group) {
      const FusionCandidate& candidate = choices.groups()[group].candidates[0];
      return std::pair(candidate.consumer, candidate.producer);
    };
    std::ranges::stable_sort(groups, {}, position);
    if (measure) tuner.survey_fusions(groups);
    for (const int group : groups) {
      if (choices.stands(group)) rows.push_back(describe_candidate(choices, group));
    }
  });
  return rows;
}

}  // namespace fusee
