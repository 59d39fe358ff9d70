#include "schedule/buffers.h"

#include <algorithm>
#include <map>
#include <utility>

#include "schedule/fusion.h"
#include "schedule/loop_nest.h"
#include "schedule/slot_allocator.h"

namespace fusee {
namespace {

using Space = Location::Space;

/// A point in the plan. Loops begin and end between steps.
using Moment = int;
constexpr Moment kNever = -1;
constexpr Moment before(int step) { return 2 * step; }
constexpr Moment during(int step) { return 2 * step + 1; }
constexpr bool is_between_steps(Moment moment) { return moment % 2 == 0; }

/// Whether each element of `source` is read only by the iteration that stores the same element of `target`, or by a
/// stage before it in the same row.
bool replaces_as_it_reads(const RowLoops& loops, BufferId source, BufferId target) {
  const auto writer =
      std::ranges::find_if(loops.stages, [&](const Stage& stage) { return stage.store.target.buffer == target; });
  if (writer == loops.stages.end() || writer->kind != Stage::Kind::kMap) return false;
  for (auto stage = loops.stages.begin(); stage != loops.stages.end(); ++stage) {
    for (const Expr& expr : stage->store.value.exprs) {
      if (expr.kind != Expr::Kind::kLoad || expr.buffer != source) continue;
      if (stage > writer || stage->columns != writer->columns || expr.position != writer->store.target.position) {
        return false;
      }
    }
  }
  return true;
}

class Assigner {
 public:
  Assigner(Grouping& grouping, const Graph& graph, const Backend& backend)
      : grouping_(grouping), graph_(graph), backend_(backend), slots_(backend.hints()) {
    for (BufferId id = 0; id < grouping.buffer_count(graph); ++id) buffers_.push_back({.owner = id});
    for (const auto& [id, owner] : grouping.aliases) buffers_[id].owner = owner;
    for (int input = 0; input < std::ssize(graph.parameters); ++input) {
      Buffer& buffer = buffers_[graph.parameters[input]];
      buffer.location = {Space::kInput, input};
      buffer.first_use = before(0);
    }
    for (NodeId id = 0; id < graph.size(); ++id) {
      const auto* state = graph[id].as<op::State>();
      if (state && !state->axes.empty()) resizing_states_.emplace(graph[id].operands[1], id);
    }
    for (int output = 0; output < std::ssize(graph.outputs); ++output) {
      buffers_[grouping.outputs[output]].location = {Space::kOutput, output};
    }
  }

  BufferAssignment assign(std::span<const OutputAlias> aliases) {
    find_lifetimes();
    start_scatters_in_their_results();
    const Moment last_failure = aliases.empty() ? kNever : last_possible_failure();
    for (const OutputAlias& alias : aliases) {
      if (!can_write_in_place(alias, last_failure)) copy_at_the_end(alias.output);
    }
    fill_arena();
    for (BufferId id = 0; id < std::ssize(buffers_); ++id) result_.locations.push_back(owner_of(id).location);
    result_.slot_bytes = slots_.slot_bytes();
    return std::move(result_);
  }

 private:
  struct Buffer {
    BufferId owner = kNoBuffer;  ///< The buffer whose memory it aliases, or itself. Only an owner has the other fields.
    std::optional<Location> location;
    Moment first_use = kNever;
    Moment last_use = kNever;
    bool placed = false;
  };

  BufferId owner_id(BufferId id) const {
    while (buffers_[id].owner != id) id = buffers_[id].owner;
    return id;
  }
  Buffer& owner_of(BufferId id) { return buffers_[owner_id(id)]; }
  int step_count() const { return static_cast<int>(grouping_.launches.size()); }

  /// The buffers that a loop keeps from its first trip to its last, and that no earlier step need have written: its
  /// index, the outputs that it stacks, and the states that may start empty.
  std::vector<BufferId> kept_by(const LaunchLoop& loop) const {
    std::vector<BufferId> ids{loop.index};
    for (const Loop::Cursor& cursor : loop.cursors) ids.push_back(grouping_.launches[cursor.step].writes[0]);
    for (auto [state, end] = resizing_states_.equal_range(loop.index); state != end; ++state)
      ids.push_back(state->second);
    return ids;
  }

  /// A buffer that a loop uses, and that is older than the loop, lives until the loop ends.
  void find_lifetimes() {
    std::vector<const LaunchLoop*> open;
    const auto use = [&](BufferId id, Moment moment) {
      if (id == kNoBuffer) return;
      Buffer& buffer = owner_of(id);
      if (buffer.first_use == kNever) buffer.first_use = moment;
      const auto younger =
          std::ranges::find_if(open, [&](const LaunchLoop* loop) { return buffer.first_use <= before(loop->begin); });
      buffer.last_use = std::max(buffer.last_use, younger == open.end() ? moment : before((*younger)->end));
    };
    auto next = grouping_.loops.begin();
    for (int step = 0; step < step_count(); ++step) {
      for (; next != grouping_.loops.end() && next->begin == step; ++next) {
        use(next->first_condition, before(step));
        open.push_back(&*next);
        for (const BufferId id : kept_by(*next)) use(id, before(step));
      }
      for (const BufferId id : result_.used.emplace_back(grouping_.launches[step].kernel.mentioned_buffers())) {
        use(id, during(step));
      }
      for (; !open.empty() && open.back()->end == step + 1; open.pop_back()) {
        use(open.back()->next_condition, before(step + 1));
      }
    }
  }

  /// The buffer that this step updates, if it is a scatter whose indices and updates do not read that buffer too.
  BufferId scatter_base(int step) const {
    Launch& launch = grouping_.launches[step];
    const BufferId target = launch.writes[0];
    if (target >= graph_.size() || !graph_[target].is<op::Scatter>()) return kNoBuffer;
    const BufferId base = without_reshapes(graph_, graph_[target].operands[0]);
    int mentions = 0;
    launch.kernel.for_each_buffer([&](BufferId id, const Dim&) { mentions += id == base ? 1 : 0; });
    return mentions == 1 ? base : kNoBuffer;
  }

  void start_scatters_in_their_results() {
    for (int step = step_count(); step-- > 0;) {
      const BufferId id = scatter_base(step);
      if (id == kNoBuffer) continue;
      Buffer& base = buffers_[id];
      const BufferId result = owner_id(grouping_.launches[step].writes[0]);
      if (base.owner != id || base.location || base.last_use != during(step)) continue;
      base.owner = result;
      buffers_[result].first_use = std::min(buffers_[result].first_use, base.first_use);
    }
  }

  /// A call fails at a bad index or divisor, or if the host interrupts a loop between two trips.
  Moment last_possible_failure() const {
    Moment last = kNever;
    for (int step = 0; step < step_count(); ++step) {
      if (grouping_.launches[step].may_fault(graph_)) last = during(step);
    }
    for (const LaunchLoop& loop : grouping_.loops) {
      if (loop.trips != 1) last = std::max(last, before(loop.end));
    }
    return last;
  }

  /// Whether no element of the input is read after the output has replaced it. Unless a scatter updates the input,
  /// nothing may fail from then on either, so that a call that fails leaves the input as it was.
  bool can_write_in_place(const OutputAlias& alias, Moment last_failure) const {
    const BufferId input = graph_.parameters[alias.input];
    const BufferId output = grouping_.outputs[alias.output];
    const Moment write = buffers_[output].first_use;
    const Moment read = buffers_[input].last_use;
    if (write == kNever) return true;
    if (read > write) return false;
    if (read < write || is_between_steps(write)) return write > last_failure;

    const int step = write / 2;
    if (scatter_base(step) == input) return true;
    const Launch& launch = grouping_.launches[step];
    const RowLoops* loops = launch.kernel.row_loops();
    const auto target = std::ranges::find_if(launch.writes, [&](BufferId id) { return owner_id(id) == output; });
    return write > last_failure && loops && launch.target_offset == 0 && replaces_as_it_reads(*loops, input, *target);
  }

  /// Makes the output's buffer an intermediate, and appends a step that copies it to the output.
  void copy_at_the_end(int output) {
    const NodeId node = graph_.outputs[output].node;
    const BufferId source = grouping_.outputs[output];
    // The target's id must be the same in every schedule, whichever other outputs need a copy.
    const BufferId target = grouping_.outputs[output] = Grouping::alias_copy(graph_, output);
    const Moment now = during(step_count());
    buffers_[target] = {target, std::exchange(buffers_[source].location, std::nullopt), now, now};
    buffers_[source].last_use = now;
    RowLoops copy = best_split(copy_nest(graph_[node].type, source, target), backend_);
    grouping_.launches.push_back({backend_.kernel_for(std::move(copy)), {target}});
    result_.used.push_back({source, target});
  }

  void fill_arena() {
    auto loop = grouping_.loops.begin();
    for (int step = 0; step < step_count(); ++step) {
      for (; loop != grouping_.loops.end() && loop->begin == step; ++loop) {
        for (const BufferId id : kept_by(*loop)) place(id);
        for (const BufferId id : {loop->first_condition, loop->next_condition}) {
          if (id != kNoBuffer) place(id);
        }
      }
      while (!freed_between_steps_.empty() && freed_between_steps_.begin()->first <= before(step)) {
        slots_.release(freed_between_steps_.extract(freed_between_steps_.begin()).mapped());
      }
      for (const BufferId id : result_.used[step]) {
        if (!stays_in_scratch(id, step)) place(id);
      }
      for (const BufferId id : result_.used[step]) {
        Buffer& buffer = owner_of(id);
        if (!buffer.location || buffer.location->space != Space::kArena || buffer.last_use != during(step)) continue;
        slots_.release(buffer.location->index);
        buffer.last_use = kNever;  // A scatter may name the same memory twice.
      }
    }
  }

  /// Whether one stage of this step writes the buffer, and only later stages of the step read it.
  bool stays_in_scratch(BufferId id, int step) {
    const std::vector<BufferId>& writes = grouping_.launches[step].writes;
    const Buffer& buffer = owner_of(id);
    return writes.size() > 1 && std::ranges::count(writes, id) > 0 && !buffer.location &&
           buffer.last_use == during(step);
  }

  /// Allocates the buffer's memory, on the first call for that buffer.
  void place(BufferId id) {
    Buffer& buffer = owner_of(id);
    if (std::exchange(buffer.placed, true)) return;
    Dim bytes = grouping_.type_of(graph_, owner_id(id)).bytes();
    if (!buffer.location) {
      buffer.location = {Space::kArena, slots_.acquire(bytes)};
      if (is_between_steps(buffer.last_use)) freed_between_steps_.emplace(buffer.last_use, buffer.location->index);
    }
    result_.lifetimes.push_back({buffer.location->space, std::move(bytes), static_cast<size_t>(buffer.first_use / 2),
                                 static_cast<size_t>(std::max(buffer.last_use - 1, buffer.first_use) / 2)});
  }

  Grouping& grouping_;
  const Graph& graph_;
  const Backend& backend_;
  std::vector<Buffer> buffers_;
  std::multimap<NodeId, NodeId> resizing_states_;  ///< By their loops.
  SlotAllocator slots_;
  std::multimap<Moment, int> freed_between_steps_;  ///< The slots that are free once a loop has begun or ended.
  BufferAssignment result_;
};

}  // namespace

BufferAssignment assign_buffers(Grouping& grouping, const Graph& graph, std::span<const OutputAlias> aliases,
                                const Backend& backend) {
  return Assigner(grouping, graph, backend).assign(aliases);
}

}  // namespace fusee
