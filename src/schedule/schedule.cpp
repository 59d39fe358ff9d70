#include "schedule/schedule.h"

#include <algorithm>
#include <array>
#include <map>
#include <unordered_map>

#include "schedule/fusion.h"
#include "schedule/grouping.h"
#include "schedule/memory_plan.h"
#include "support/error.h"
#include "support/hash.h"
#include "support/trace.h"

namespace fusee {
namespace {

using Space = Location::Space;

/// The source ops among `nodes` that can fault.
std::string describe_faults(const Graph& graph, const std::vector<NodeId>& nodes) {
  std::vector<std::string> names;
  std::string text;
  for (const NodeId id : nodes) {
    const std::string name = may_fault(graph[id]) ? to_string(graph[id].origin) : "";
    if (name.empty() || std::ranges::find(names, name) != names.end()) continue;
    text += (names.empty() ? "" : " or ") + name;
    names.push_back(name);
  }
  return text;
}

/// Gives every buffer its place, and every kernel its own numbering of those that it uses.
class Planner {
 public:
  Planner(const Graph& graph, const CostModel& costs, Grouping grouping)
      : graph_(graph),
        costs_(costs),
        launches_(std::move(grouping.launches)),
        buffers_(graph.size() + graph.outputs.size()),
        slots_(costs.hints()) {
    result_.pairs = std::move(grouping.pairs);
    for (NodeId id = 0; id < graph.size(); ++id) buffers_[id].type = &graph[id].type;
    for (const NodeId id : graph.parameters) {
      buffers_[id].location = {Space::kInput, static_cast<int>(plan_.inputs.size())};
      plan_.inputs.push_back({graph[id].as<op::Parameter>()->name, graph[id].type});
    }
    for (const Output& output : graph.outputs) {
      const int index = static_cast<int>(plan_.outputs.size());
      buffers_[grouping.outputs[index]] = {&graph[output.node].type, Location{Space::kOutput, index}};
      plan_.outputs.push_back({output.name, graph[output.node].type});
    }
    for (size_t step = 0; step < launches_.size(); ++step) {
      launches_[step].kernel.for_each_buffer([&](int& id, Dim*) { buffers_[id].last_step = step; });
    }
  }

  Schedule finish() {
    for (size_t step = 0; step < launches_.size(); ++step) add_step(step);
    plan_.slot_bytes = slots_.slot_bytes();
    result_.fit_steps(costs_);
    return std::move(result_);
  }

 private:
  struct Buffer {
    const Type* type = nullptr;
    std::optional<Location> location;
    size_t last_step = 0;
  };

  /// The row lengths of the buffers that only this launch sees.
  std::map<int, Dim> private_rows(size_t step) const {
    std::map<int, Dim> lengths;
    const auto* loops = std::get_if<LoopKernel>(&launches_[step].kernel.body);
    if (!loops || loops->stages.size() == 1) return lengths;
    for (const Stage& stage : loops->stages) {
      const Buffer& buffer = buffers_[stage.store.target.buffer];
      if (!buffer.location && buffer.last_step == step) lengths[stage.store.target.buffer] = row_length(stage);
    }
    return lengths;
  }

  void add_step(size_t index) {
    Launch& launch = launches_[index];
    Kernel& kernel = launch.kernel;
    const std::map<int, Dim> in_scratch = private_rows(index);
    std::vector<int> ids;
    kernel.for_each_buffer([&](int& id, Dim*) {
      if (std::ranges::find(ids, id) == ids.end()) ids.push_back(id);
    });
    std::ranges::stable_partition(ids, [&](int id) { return !in_scratch.contains(id); });
    kernel.for_each_buffer([&](int& id, Dim* position) {
      if (const auto row = in_scratch.find(id); row != in_scratch.end()) {
        *position = *position - Dim::index(kRow, std::get<LoopKernel>(kernel.body).rows) * row->second;
      }
      id = static_cast<int>(std::ranges::find(ids, id) - ids.begin());
    });

    Step step{.origin = describe_faults(graph_, launch.nodes)};
    Schedule::Source& source = result_.sources.emplace_back();
    for (const NodeId id : launch.nodes) {
      if (std::ranges::find(source.nodes, id) == source.nodes.end()) source.nodes.push_back(id);
    }
    for (const int id : ids) {
      Buffer& buffer = buffers_[id];
      const DType dtype = buffer.type->dtype;
      if (const auto row = in_scratch.find(id); row != in_scratch.end()) {
        kernel.buffers.push_back({dtype, kernel.row_bytes});
        kernel.row_bytes += round_up(row->second * size_of(dtype), 64);
        continue;
      }
      kernel.buffers.push_back({dtype});
      if (!buffer.location) buffer.location = {Space::kArena, slots_.acquire(buffer.type->bytes())};
      step.buffers.push_back(*buffer.location);
      source.operands.push_back({id, *buffer.type, std::ranges::find(launch.writes, id) != launch.writes.end()});
      if (id == launch.writes[0]) step.buffers.back().offset = launch.target_offset * size_of(dtype);
    }
    for (const int id : ids) {
      const Buffer& buffer = buffers_[id];
      if (buffer.location && buffer.location->space == Space::kArena && buffer.last_step == index) {
        slots_.release(buffer.location->index);
      }
    }

    const auto [entry, fresh] = kernel_indices_.emplace(to_string(kernel), result_.kernels.size());
    if (fresh) {
      costs_.configure(kernel);
      result_.kernels.push_back(std::move(kernel));
      result_.identities.push_back(hash_text(entry->first));
    }
    step.kernel = entry->second;
    plan_.steps.push_back(std::move(step));
  }

  const Graph& graph_;
  const CostModel& costs_;
  std::vector<Launch> launches_;
  std::vector<Buffer> buffers_;
  SlotAllocator slots_;
  Schedule result_;
  Plan& plan_ = result_.plan;
  std::unordered_map<std::string, int> kernel_indices_;
};

}  // namespace

std::string Schedule::name(int kernel) const { return fmt::format("{}_{}", kernels[kernel].family(), kernel); }

void Schedule::fit_steps(const CostModel& costs) {
  std::vector<Step> fitted(kernels.size());
  for (size_t i = 0; i < kernels.size(); ++i) fit_step(fitted[i], kernels[i], costs);
  for (Step& step : plan.steps) {
    step.tasks = fitted[step.kernel].tasks;
    step.scratch_bytes = fitted[step.kernel].scratch_bytes;
    step.work = fitted[step.kernel].work;
  }
}

Schedule schedule(const Graph& graph, const CostModel& costs, const FusionPolicy& policy) {
  trace::Span span("fuse");
  span.describe("{} nodes", graph.size());
  Grouping grouping = group_into_kernels(graph, costs, policy);
  span.next("plan");
  span.describe("{} steps", grouping.launches.size());
  return Planner(graph, costs, std::move(grouping)).finish();
}

void fit_step(Step& step, const Kernel& kernel, const CostModel& costs) {
  step.tasks = kernel.tasks();
  step.scratch_bytes = kernel.scratch_bytes();
  step.work = costs.work(kernel);
  if (kernel.split == Split::kFine) step.work *= 4;
  if (kernel.split == Split::kSerial) step.work = floor_div(step.work, costs.hinted(step.work) / Step::kLeastShare + 1);
}

std::string to_string(const Schedule& schedule, std::string_view prefix) {
  const Plan& plan = schedule.plan;
  static constexpr std::array kSpaces = {"input", "output", "slot"};
  std::string text;
  for (size_t slot = 0; slot < plan.slot_bytes.size(); ++slot) {
    text += fmt::format("slot{}: {} bytes\n", slot, to_string(plan.slot_bytes[slot]));
  }
  for (const Step& step : plan.steps) {
    std::string buffers;
    for (const Location& location : step.buffers) {
      buffers +=
          fmt::format("{}{}{}", buffers.empty() ? "" : ", ", kSpaces[static_cast<int>(location.space)], location.index);
      if (location.offset != 0) buffers += " + " + to_string(location.offset);
    }
    text += fmt::format("{}{}({}), {} tasks\n", prefix, schedule.name(step.kernel), buffers, to_string(step.tasks));
  }
  return text;
}

}  // namespace fusee
