#include "runtime/phased_plan.h"

#include <cstring>

#include "runtime/interruption.h"
#include "support/error.h"

namespace fusee {

/// One run. After the program's own symbols, its sizes have the number of the current trip of each loop.
class PhasedPlan::Call {
 public:
  Call(const PhasedPlan& owner, std::span<const int64_t> sizes, ArenaPool& arenas)
      : owner_(owner), sizes_(sizes.begin(), sizes.end()), memory_(arenas, owner.history_.bytes()) {
    sizes_.resize(symbols_ + plan_.loops.size());
  }

  PhaseMemory& memory() { return memory_; }
  std::span<const int64_t> sizes() const { return std::span(sizes_).first(symbols_); }

  void run(const RunSteps& run_steps) {
    for (size_t at = 0; at < plan_.phases.size(); at = conclude(at) + 1) {
      const Phase& phase = plan_.phases[at];
      if (!phase.requirements.empty()) check_sizes(phase.requirements, owner_.program_.symbols, sizes());
      for (const auto& [location, bytes] : phase.needs)
        memory_.reserve(owner_.buffer_of(location), bytes.evaluate(sizes_));
      if (owner_.parts_[at].steps.empty()) continue;
      const SizedPlan steps(owner_.parts_[at], sizes_);
      run_steps(steps, memory_.addresses());
      constexpr int64_t kWorkOfSizing = 2000;  // In cycles.
      timer_.add(steps.work + kWorkOfSizing);
    }
  }

 private:
  std::byte* address_of(const Location& location) const {
    return static_cast<std::byte*>(memory_.addresses()[owner_.buffer_of(location)]);
  }

  /// Does what follows the steps of phase `at`. Returns the phase after which the run goes on.
  size_t conclude(size_t at) {
    const Phase& phase = plan_.phases[at];
    if (phase.then == Phase::Then::kGoOn) return at;
    if (phase.then == Phase::Then::kReadSizes) {
      read_sizes(phase);
      return at;
    }
    std::vector<int64_t> values;
    for (const Phase::Assignment& assignment : phase.assignments) values.push_back(assignment.size.evaluate(sizes_));
    for (size_t i = 0; i < values.size(); ++i)
      check_size_from_data(sizes_[phase.assignments[i].symbol] = values[i], "a loop");
    const size_t first = std::min(at, owner_.partners_[at]);
    const size_t last = std::max(at, owner_.partners_[at]);
    return begins_trip(plan_.phases[first].loop, at == first) ? first : last;
  }

  void read_sizes(const Phase& phase) {
    for (size_t i = 0; i < phase.symbols.size(); ++i) {
      int64_t& size = sizes_[phase.symbols[i]];
      std::memcpy(&size, address_of(phase.source) + i * sizeof size, sizeof size);
      check_size_from_data(size, phase.end > 0 ? plan_.steps[phase.end - 1].origin : "");
    }
  }

  bool begins_trip(int index, bool is_first) {
    const Loop& loop = plan_.loops[index];
    int64_t& trip = sizes_[symbols_ + index];
    trip = is_first ? 0 : trip + 1;
    const std::optional<Location>& condition = is_first ? loop.first_condition : loop.next_condition;
    if (trip >= loop.trips.evaluate(sizes_) || (condition && *address_of(*condition) == std::byte{0})) return false;
    std::memcpy(address_of(loop.index), &trip, sizeof trip);
    return true;
  }

  const PhasedPlan& owner_;
  const Plan& plan_ = owner_.plan_;
  size_t symbols_ = owner_.program_.symbols.size();
  std::vector<int64_t> sizes_;
  PhaseMemory memory_;
  InterruptionTimer timer_;
};

PhasedPlan::PhasedPlan(const Program& program)
    : program_(program),
      has_phases_(plan_.loops.size()),
      partners_(plan_.phases.size()),
      history_(plan_.outputs.size() + plan_.slot_bytes.size()) {
  for (const Phase& phase : plan_.phases) {
    if (phase.then == Phase::Then::kBeginLoop) has_phases_[phase.loop] = true;
  }
  std::vector<size_t> beginnings;
  std::vector<int> open_loops;
  for (size_t at = 0; at < plan_.phases.size(); ++at) {
    const Phase& phase = plan_.phases[at];
    parts_.push_back(steps_of(at == 0 ? 0 : plan_.phases[at - 1].end, phase.end, open_loops));
    if (phase.then == Phase::Then::kBeginLoop) {
      beginnings.push_back(at);
      open_loops.push_back(phase.loop);
    } else if (phase.then == Phase::Then::kEndTrip) {
      partners_[at] = beginnings.back();
      partners_[beginnings.back()] = at;
      beginnings.pop_back();
      open_loops.pop_back();
    }
  }
}

/// The outputs come first, and then the slots.
size_t PhasedPlan::buffer_of(const Location& location) const {
  require(location.space != Location::Space::kInput,
          "the plan is corrupt: it reads a size or a condition from an input");
  return location.index + (location.space == Location::Space::kArena ? plan_.outputs.size() : 0);
}

Location PhasedPlan::as_output(const Location& location) const {
  if (location.space == Location::Space::kInput) return location;
  return {Location::Space::kOutput, static_cast<int>(buffer_of(location)), location.offset};
}

/// The steps in [begin, end), and the loops among them, as a plan.
Plan PhasedPlan::steps_of(int begin, int end, std::span<const int> open_loops) const {
  Plan part{.steps = {plan_.steps.begin() + begin, plan_.steps.begin() + end}};
  for (Step& step : part.steps) {
    for (Location& location : step.buffers) location = as_output(location);
  }
  for (const int index : open_loops) {
    const Dim trip = Dim::symbol(static_cast<int>(program_.symbols.size()) + index);
    for (const auto& [step, buffer, stride] : plan_.loops[index].cursors) {
      if (step >= begin && step < end) part.steps[step - begin].buffers[buffer].offset += trip * stride;
    }
  }
  for (size_t index = 0; index < plan_.loops.size(); ++index) {
    if (has_phases_[index] || plan_.loops[index].begin < begin || plan_.loops[index].begin >= end) continue;
    Loop& loop = part.loops.emplace_back(plan_.loops[index]);
    require(loop.end <= end, "the plan is corrupt: a loop outlasts its phase");
    loop.begin -= begin;
    loop.end -= begin;
    loop.index = as_output(loop.index);
    if (loop.first_condition) loop.first_condition = as_output(*loop.first_condition);
    if (loop.next_condition) loop.next_condition = as_output(*loop.next_condition);
    for (Loop::Cursor& cursor : loop.cursors) cursor.step -= begin;
  }
  return part;
}

void PhasedPlan::run(std::span<const int64_t> sizes, std::span<const std::optional<void*>> outputs,
                     const AllocateOutput& allocate, ArenaPool& arenas, const RunSteps& run_steps) const {
  Call call(*this, sizes, arenas);
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (const std::optional<void*>& data = outputs[i]) call.memory().lend(i, *data);
  }
  call.run(run_steps);
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (outputs[i]) continue;
    const Type& type = plan_.outputs[i].type;
    const int64_t bytes = type.bytes().evaluate(call.sizes());
    call.memory().reserve(i, bytes);
    void* const target = allocate(i, call.sizes());
    if (bytes > 0) std::memcpy(target, call.memory().addresses()[i], bytes);
  }
  history_.add(call.memory().needed());
}

}  // namespace fusee
