#include "schedule/schedule.h"

#include <algorithm>
#include <array>
#include <map>
#include <unordered_map>
#include <utility>

#include "schedule/chains.h"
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
    const std::string name = graph[id].may_fault() ? to_string(graph[id].origin) : "";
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
        loops_(std::move(grouping.loops)),
        target_types_(std::move(grouping.target_types)),
        buffers_(graph.size() + graph.outputs.size()),
        slots_(costs.hints()) {
    result_.pairs = std::move(grouping.pairs);
    for (NodeId id = 0; id < graph.size(); ++id) buffers_[id].type = &graph[id].type;
    for (const Type& type : target_types_) buffers_.push_back({&type});
    for (const auto& [id, home] : grouping.homes) buffers_[id].home = home;
    for (const NodeId id : graph.parameters) {
      buffers_[id].location = {Space::kInput, static_cast<int>(plan_.inputs.size())};
      plan_.inputs.push_back({graph[id].as<op::Parameter>()->name, graph[id].type});
    }
    for (const Output& output : graph.outputs) {
      const int index = static_cast<int>(plan_.outputs.size());
      buffers_[grouping.outputs[index]] = {&graph[output.node].type, Location{Space::kOutput, index}};
      plan_.outputs.push_back({output.name, graph[output.node].type});
    }
  }

  Schedule finish() {
    if (loops_.empty()) scatter_in_place();
    find_lifetimes();
    auto loop = loops_.begin();
    for (int step = 0; step < std::ssize(launches_); ++step) {
      for (; loop != loops_.end() && loop->begin == step; ++loop) add_loop(*loop);
      for (; !after_loops_.empty() && after_loops_.begin()->first <= before(step);
           after_loops_.erase(after_loops_.begin())) {
        slots_.release(after_loops_.begin()->second);
      }
      add_step(step);
    }
    for (const LaunchLoop& launched : loops_) count_runs(launched);
    plan_.slot_bytes = slots_.slot_bytes();
    result_.fit_steps(costs_);
    return std::move(result_);
  }

 private:
  /// Moments in the plan. Loops begin and end between steps.
  static int before(int step) { return 2 * step; }
  static int during(int step) { return 2 * step + 1; }

  struct Buffer {
    const Type* type = nullptr;
    std::optional<Location> location;
    int home = -1;  ///< The buffer that stands for this one in all below, if that is another.
    int first_use = -1;
    int last_use = -1;
    bool placed = false;
  };

  Buffer& home_of(int id) { return buffers_[buffers_[id].home < 0 ? id : buffers_[id].home]; }

  /// What a scatter starts from is computed straight into its result, unless a later step reads it.
  void scatter_in_place() {
    std::vector<bool> read_later(buffers_.size());
    for (auto launch = launches_.rbegin(); launch != launches_.rend(); ++launch) {
      const auto* k = std::get_if<ScatterKernel>(&launch->kernel.body);
      if (k && !read_later[k->base] && !buffers_[k->base].location && k->base != k->index && k->base != k->updates) {
        buffers_[k->base].home = static_cast<int>(&home_of(k->target) - buffers_.data());
      }
      launch->kernel.for_each_buffer([&](int& id, Dim*) { read_later[id] = true; });
    }
  }

  /// What a loop keeps from its first trip to its last, beside its states.
  std::vector<int> kept_by(const LaunchLoop& loop) const {
    std::vector<int> ids{loop.index};
    for (const Loop::Cursor& cursor : loop.cursors) ids.push_back(launches_[cursor.step].writes[0]);
    return ids;
  }

  /// A buffer that a loop uses, and that is older than the loop, lives until the loop ends.
  void find_lifetimes() {
    std::vector<const LaunchLoop*> open;
    const auto use = [&](int id, int moment) {
      if (id < 0) return;
      Buffer& buffer = home_of(id);
      if (buffer.first_use < 0) buffer.first_use = moment;
      const auto younger =
          std::ranges::find_if(open, [&](const LaunchLoop* loop) { return buffer.first_use <= before(loop->begin); });
      buffer.last_use = std::max(buffer.last_use, younger == open.end() ? moment : before((*younger)->end));
    };
    auto next = loops_.begin();
    for (int step = 0; step < std::ssize(launches_); ++step) {
      for (; next != loops_.end() && next->begin == step; ++next) {
        use(next->first_condition, before(step));
        open.push_back(&*next);
        for (const int id : kept_by(*next)) use(id, before(step));
      }
      launches_[step].kernel.for_each_buffer([&](int& id, Dim*) { use(id, during(step)); });
      for (; !open.empty() && open.back()->end == step + 1; open.pop_back()) {
        use(open.back()->next_condition, before(step + 1));
      }
    }
  }

  /// Its first call for a buffer takes the memory.
  Location place(int id) {
    Buffer& buffer = home_of(id);
    if (std::exchange(buffer.placed, true)) return *buffer.location;
    Dim bytes = buffer.type->bytes();
    if (!buffer.location) {
      buffer.location = {Space::kArena, slots_.acquire(bytes)};
      if (buffer.last_use % 2 == 0) after_loops_.emplace(buffer.last_use, buffer.location->index);
    }
    result_.lives.push_back({buffer.location->space, std::move(bytes), static_cast<size_t>(buffer.first_use / 2),
                             static_cast<size_t>(std::max(buffer.last_use - 1, buffer.first_use) / 2)});
    return *buffer.location;
  }

  void add_loop(const LaunchLoop& launched) {
    for (const int id : kept_by(launched)) place(id);
    Loop loop{launched.begin, launched.end, launched.trips, place(launched.index)};
    if (launched.first_condition >= 0) loop.first_condition = place(launched.first_condition);
    if (launched.next_condition >= 0) loop.next_condition = place(launched.next_condition);
    loop.cursors = launched.cursors;
    plan_.loops.push_back(std::move(loop));
  }

  void count_runs(const LaunchLoop& loop) {
    constexpr int64_t kMostRuns = 1'000'000;
    if (loop.next_condition >= 0) return;
    const int64_t trips = std::clamp<int64_t>(costs_.hinted(loop.trips), 1, kMostRuns);
    for (int step = loop.begin; step < loop.end; ++step) {
      result_.sources[step].runs = std::min(result_.sources[step].runs * trips, kMostRuns);
    }
  }

  /// The row lengths of the buffers that only this launch sees.
  std::map<int, Dim> private_rows(int step) {
    std::map<int, Dim> lengths;
    const auto* loops = std::get_if<LoopKernel>(&launches_[step].kernel.body);
    if (!loops || loops->stages.size() == 1) return lengths;
    for (const Stage& stage : loops->stages) {
      const Buffer& buffer = home_of(stage.store.target.buffer);
      if (!buffer.location && buffer.last_use == during(step)) lengths[stage.store.target.buffer] = row_length(stage);
    }
    return lengths;
  }

  void add_step(int index) {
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
      source.may_fault |= graph_[id].may_fault();
    }
    for (const int id : ids) {
      const Buffer& buffer = buffers_[id];
      const DType dtype = buffer.type->dtype;
      if (const auto row = in_scratch.find(id); row != in_scratch.end()) {
        kernel.buffers.push_back({dtype, kernel.row_bytes});
        kernel.row_bytes += round_up(row->second * size_of(dtype), 64);
        continue;
      }
      kernel.buffers.push_back({dtype});
      step.buffers.push_back(place(id));
      source.operands.push_back({id, *buffer.type, std::ranges::find(launch.writes, id) != launch.writes.end()});
      if (id == launch.writes[0]) step.buffers.back().offset = launch.target_offset * size_of(dtype);
    }
    for (const int id : ids) {
      const Buffer& buffer = home_of(id);
      if (buffer.location && buffer.location->space == Space::kArena && buffer.last_use == during(index)) {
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
  std::vector<LaunchLoop> loops_;
  std::vector<Type> target_types_;
  std::vector<Buffer> buffers_;
  SlotAllocator slots_;
  std::multimap<int, int> after_loops_;  ///< The slots that are free once a loop has begun or ended, by that moment.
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
  if (grouping.loops.empty() && grouping.homes.empty()) chain_convolutions(grouping, graph, costs, policy);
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
  std::string text;
  for (size_t slot = 0; slot < plan.slot_bytes.size(); ++slot) {
    text += fmt::format("slot{}: {} bytes\n", slot, to_string(plan.slot_bytes[slot]));
  }
  std::vector<int> ends;
  auto loop = plan.loops.begin();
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
  }
  return text;
}

}  // namespace fusee
