#include "schedule/schedule.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <unordered_map>
#include <utility>

#include "schedule/phases.h"
#include "support/hash.h"
#include "support/trace.h"

namespace fusee {
namespace {

/// The source ops among `nodes` that can fault.
std::string describe_faults(const Graph& graph, const std::vector<NodeId>& nodes) {
  std::vector<std::string> names;
  for (const NodeId id : nodes) {
    const bool may_fail = graph[id].may_fault() || graph[id].is<op::ReadSizes>();
    const std::string name = may_fail ? to_string(graph[id].origin) : "";
    if (!name.empty() && std::ranges::find(names, name) == names.end()) names.push_back(name);
  }
  return fmt::format("{}", fmt::join(names, " or "));
}

/// Turns launches into steps, and gives every kernel its own numbering of the buffers that it uses.
class StepWriter {
 public:
  StepWriter(const Graph& graph, const Backend& backend, Grouping& grouping, BufferAssignment buffers)
      : graph_(graph), backend_(backend), grouping_(grouping) {
    plan_.phases = plan_phases(grouping, graph, buffers);
    locations_ = std::move(buffers.locations);
    used_ = std::move(buffers.used);
    result_.candidates = std::move(grouping.candidates);
    result_.lifetimes = std::move(buffers.lifetimes);
    plan_.slot_bytes = std::move(buffers.slot_bytes);
  }

  Schedule finish() {
    for (const NodeId id : graph_.parameters) {
      plan_.inputs.push_back({graph_[id].as<op::Parameter>()->name, graph_[id].type});
    }
    for (const Output& output : graph_.outputs) plan_.outputs.push_back({output.name, graph_[output.node].type});
    for (Launch& launch : grouping_.launches) add_step(launch);
    for (const LaunchLoop& loop : grouping_.loops) add_loop(loop);
    result_.fit_steps(backend_);
    return std::move(result_);
  }

 private:
  void add_loop(const LaunchLoop& loop) {
    const auto location = [&](BufferId id) { return id == kNoBuffer ? std::nullopt : locations_[id]; };
    plan_.loops.push_back({loop.begin, loop.end, loop.trips, *location(loop.index), location(loop.first_condition),
                           location(loop.next_condition), loop.cursors});
    if (loop.next_condition != kNoBuffer) return;
    constexpr int64_t kMostRuns = 1'000'000;
    const int64_t trips = std::min(backend_.hinted(loop.trips), kMostRuns);
    for (int step = loop.begin; step < loop.end; ++step) {
      result_.step_infos[step].runs = std::min(result_.step_infos[step].runs * trips, kMostRuns);
    }
  }

  /// For a buffer that passes rows between the stages of a launch.
  static Dim row_length(const Launch& launch, BufferId id) {
    return launch.kernel.row_loops()->stages[std::ranges::find(launch.writes, id) - launch.writes.begin()].row_length();
  }

  /// Returns the graph's number for each of the kernel's buffers. Those in scratch come last, and hold one row.
  std::vector<BufferId> renumber_buffers(Launch& launch, std::vector<BufferId> ids) const {
    Kernel& kernel = launch.kernel;
    std::ranges::stable_partition(ids, [&](BufferId id) { return locations_[id].has_value(); });
    kernel.for_each_buffer([&](BufferId& id, Dim& position) {
      if (!locations_[id]) position = position - Dim::index(kRow, kernel.row_loops()->rows) * row_length(launch, id);
      id = static_cast<BufferId>(std::ranges::find(ids, id) - ids.begin());
    });
    return ids;
  }

  void add_step(Launch& launch) {
    constexpr int64_t kRowAlignment = 64;
    Kernel& kernel = launch.kernel;
    Step step{.origin = describe_faults(graph_, launch.nodes)};
    Schedule::StepInfo& info = result_.step_infos.emplace_back();
    for (const NodeId id : launch.nodes) {
      if (std::ranges::find(info.nodes, id) == info.nodes.end()) info.nodes.push_back(id);
    }
    info.fits_hints = plan_.phases.empty() || fits_hints(graph_, info.nodes);
    for (const BufferId id : renumber_buffers(launch, std::move(used_[plan_.steps.size()]))) {
      const Type& type = grouping_.type_of(graph_, id);
      if (!locations_[id]) {
        kernel.buffers.push_back({type.dtype, kernel.row_bytes});
        kernel.row_bytes += round_up(row_length(launch, id) * size_of(type.dtype), kRowAlignment);
        continue;
      }
      kernel.buffers.push_back({type.dtype});
      step.buffers.push_back(*locations_[id]);
      if (id == launch.writes[0]) step.buffers.back().offset = launch.target_offset * size_of(type.dtype);
      info.operands.push_back({id, type, std::ranges::find(launch.writes, id) != launch.writes.end()});
    }
    step.kernel = intern(std::move(kernel));
    plan_.steps.push_back(std::move(step));
  }

  /// Equal kernels are compiled once.
  int intern(Kernel kernel) {
    const auto [entry, fresh] = kernel_indices_.emplace(to_string(kernel), result_.kernels.size());
    if (fresh) {
      backend_.set_default_config(kernel);
      result_.kernels.push_back(std::move(kernel));
      result_.identities.push_back(hash_text(entry->first));
    }
    return entry->second;
  }

  const Graph& graph_;
  const Backend& backend_;
  Grouping& grouping_;
  std::vector<std::optional<Location>> locations_;
  std::vector<std::vector<BufferId>> used_;
  Schedule result_;
  Plan& plan_ = result_.plan;
  std::unordered_map<std::string, int> kernel_indices_;
};

std::string describe(const Location& location) {
  static constexpr std::array kSpaces = {"input", "output", "slot"};
  const std::string text = fmt::format("{}{}", kSpaces[static_cast<int>(location.space)], location.index);
  return location.offset == 0 ? text : text + " + " + to_string(location.offset);
}

std::string describe(const Loop& loop) {
  std::string text = "for " + describe(loop.index);
  if (loop.trips != INT64_MAX) text += " < " + to_string(loop.trips);
  if (loop.first_condition) text += ", if " + describe(*loop.first_condition);
  if (loop.next_condition) text += ", again if " + describe(*loop.next_condition);
  return text + ":\n";
}

}  // namespace

std::string Schedule::name(int kernel) const { return fmt::format("{}_{}", kernels[kernel].family(), kernel); }

void Schedule::fit_steps(const Backend& backend) {
  std::vector<Step> fitted(kernels.size());
  for (size_t i = 0; i < kernels.size(); ++i) backend.fit_step(fitted[i], kernels[i]);
  for (Step& step : plan.steps) {
    step.tasks = fitted[step.kernel].tasks;
    step.scratch_bytes = fitted[step.kernel].scratch_bytes;
    step.work = fitted[step.kernel].work;
  }
}

Schedule schedule(const Graph& graph, const Backend& backend, const FusionPolicy& policy,
                  std::span<const OutputAlias> aliases) {
  trace::Span span("fuse");
  span.describe("{} nodes", graph.size());
  Grouping grouping = group_into_kernels(graph, backend, policy);
  backend.join_kernels(grouping, graph, policy);
  span.next("plan");
  span.describe("{} steps", grouping.launches.size());
  BufferAssignment buffers = assign_buffers(grouping, graph, aliases, backend);
  return StepWriter(graph, backend, grouping, std::move(buffers)).finish();
}

std::string to_string(const Schedule& schedule, std::string_view prefix) {
  const Plan& plan = schedule.plan;
  std::string text;
  for (size_t slot = 0; slot < plan.slot_bytes.size(); ++slot) {
    text += fmt::format("slot{}: {} bytes\n", slot, to_string(plan.slot_bytes[slot]));
  }
  std::vector<int> ends;
  auto loop = plan.loops.begin();
  auto phase = plan.phases.begin();
  for (int index = 0; index < std::ssize(plan.steps); ++index) {
    std::erase(ends, index);
    for (; loop != plan.loops.end() && loop->begin == index; ++loop) {
      text += std::string(2 * ends.size(), ' ') + describe(*loop);
      ends.push_back(loop->end);
    }
    const Step& step = plan.steps[index];
    std::string buffers;
    for (const Location& location : step.buffers) buffers += (buffers.empty() ? "" : ", ") + describe(location);
    text += fmt::format("{}{}{}({}), {} tasks\n", std::string(2 * ends.size(), ' '), prefix, schedule.name(step.kernel),
                        buffers, to_string(step.tasks));
    for (; phase != plan.phases.end() && phase->end <= index + 1; ++phase) {
      if (phase->then != Phase::Then::kReadSizes) continue;
      text += fmt::format("{}read s{} from {}\n", std::string(2 * ends.size(), ' '), fmt::join(phase->symbols, ", s"),
                          describe(phase->source));
    }
  }
  return text;
}

}  // namespace fusee
