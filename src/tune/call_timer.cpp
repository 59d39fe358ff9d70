#include "tune/call_timer.h"

#include <algorithm>
#include <memory>

#include "plan/inputs_read.h"
#include "runtime/pages.h"
#include "support/error.h"
#include "support/stopwatch.h"
#include "tune/synthetic_values.h"

namespace fusee::tune {
namespace {

/// The memory and the executables of one race.
struct Calls {
  void* allocate(const Type& type) { return memory.emplace_back(type.bytes().evaluate(sizes)).data(); }

  std::vector<int64_t> sizes;
  std::vector<Pages> memory;
  std::vector<const void*> inputs;
  std::vector<void*> outputs;
  std::vector<std::shared_ptr<const Executable>> executables;
};

}  // namespace

Sampler RepeatedCalls::set_up(std::span<const Entrant> entrants) {
  const Plan& plan = entrants[0].schedule->plan;
  const auto ends_by_data = [](const Loop& loop) { return loop.next_condition.has_value(); };
  require(plan.phases.empty() && std::ranges::none_of(plan.loops, ends_by_data), "its work depends on its data");

  const auto calls = std::make_shared<Calls>();
  for (const Entrant& entrant : entrants) {
    Program program = assemble_(*entrant.schedule);
    program.prepare = {.inputs = program.run.inputs};  // The prepared weights are among the inputs.
    calls->sizes = hints_of(program.symbols);
    calls->executables.push_back(std::make_shared<const Executable>(program));
  }
  const std::vector<bool> is_read = inputs_read_by(plan);
  for (size_t i = 0; i < plan.inputs.size(); ++i) {
    const Type& type = plan.inputs[i].type;
    const void* input = i < inputs_.size() ? inputs_[i] : nullptr;
    if (!input && is_read[i]) {
      input = calls->allocate(type);
      fill({calls->memory.back().data(), static_cast<size_t>(type.bytes().evaluate(calls->sizes))}, type.dtype, {}, i);
    }
    calls->inputs.push_back(input);
  }
  for (const Port& output : plan.outputs) calls->outputs.push_back(calls->allocate(output.type));

  Sampler sample = [calls, threads = threads_](int entrant) {
    constexpr double kShortestSample = 20e-6;
    const Stopwatch stopwatch;
    int runs = 0;
    for (; runs == 0 || stopwatch.seconds() < kShortestSample; ++runs)
      calls->executables[entrant]->run(calls->sizes, calls->inputs, nullptr, calls->outputs, threads);
    return stopwatch.seconds() / runs;
  };
  for (int entrant = 0; entrant < std::ssize(entrants); ++entrant) sample(entrant);
  return sample;
}

}  // namespace fusee::tune
