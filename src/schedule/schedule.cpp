#include "schedule/schedule.h"

#include <algorithm>
#include <array>
#include <map>

#include "schedule/grouping.h"
#include "schedule/memory_plan.h"
#include "support/error.h"
#include "support/trace.h"

namespace fusee {
namespace {

using Space = Location::Space;

std::string describe(const std::vector<Origin>& origins) {
  std::vector<std::string> names;
  std::string text;
  for (const Origin& origin : origins) {
    const std::string name = to_string(origin);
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

  Plan finish(KernelTable& table) {
    for (size_t step = 0; step < launches_.size(); ++step) add_step(step, table);
    plan_.slot_bytes = slots_.slot_bytes();
    return std::move(plan_);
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

  void add_step(size_t index, KernelTable& table) {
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

    Step step{.origin = describe(launch.fault_origins)};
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
      if (id == launch.writes[0]) step.buffers.back().offset = launch.target_offset * size_of(dtype);
    }
    for (const int id : ids) {
      const Buffer& buffer = buffers_[id];
      if (buffer.location && buffer.location->space == Space::kArena && buffer.last_step == index) {
        slots_.release(buffer.location->index);
      }
    }

    costs_.configure(kernel);
    step.tasks = kernel.tasks();
    step.scratch_bytes = kernel.scratch_bytes();
    step.work = costs_.work(kernel);
    step.kernel = table.add(std::move(kernel));
    plan_.steps.push_back(std::move(step));
  }

  const Graph& graph_;
  const CostModel& costs_;
  std::vector<Launch> launches_;
  std::vector<Buffer> buffers_;
  SlotAllocator slots_;
  Plan plan_;
};

}  // namespace

int KernelTable::add(Kernel kernel) {
  const auto [entry, fresh] = indices_.emplace(to_string(kernel), kernels_.size());
  if (fresh) kernels_.push_back(std::move(kernel));
  return entry->second;
}

std::string KernelTable::name(int index) const { return fmt::format("{}_{}", kernels_[index].family(), index); }

Plan schedule(const Graph& graph, const CostModel& costs, bool fuse, KernelTable& table) {
  Grouping grouping;
  {
    const trace::Span span("fuse", graph.name);
    grouping = group_into_kernels(graph, costs, fuse);
  }
  const trace::Span span("plan", graph.name);
  return Planner(graph, costs, std::move(grouping)).finish(table);
}

std::string to_string(const Plan& plan, const KernelTable& table) {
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
    text += fmt::format("{}({}), {} tasks\n", table.name(step.kernel), buffers, to_string(step.tasks));
  }
  return text;
}

}  // namespace fusee
