// Runs a plan whose sizes come from data. Each phase is sized when it starts, and then runs as a plan of its own.
#pragma once

#include <functional>
#include <optional>
#include <span>
#include <vector>

#include "runtime/phase_memory.h"
#include "runtime/sized_plan.h"

namespace fusee {

/// Returns the memory for an output, whose shape follows from these values of the symbols. It may throw.
using AllocateOutput = std::function<void*(size_t output, std::span<const int64_t> sizes)>;

class PhasedPlan {
 public:
  /// Runs the steps of one phase. Its plan names every buffer but the inputs as an output.
  using RunSteps = std::function<void(const SizedPlan& steps, std::span<void* const> buffers)>;

  /// The program must outlive this.
  explicit PhasedPlan(const Program& program);

  /// An output that has no memory yet is computed in the arena, and is allocated and copied after the last phase.
  void run(std::span<const int64_t> sizes, std::span<const std::optional<void*>> outputs,
           const AllocateOutput& allocate, ArenaPool& arenas, const RunSteps& run_steps) const;

  /// The largest arena that any call has needed.
  size_t most_bytes() const { return history_.most_bytes(); }

 private:
  class Call;

  size_t buffer_of(const Location& location) const;
  Location as_output(const Location& location) const;
  Plan steps_of(int begin, int end, std::span<const int> open_loops) const;

  const Program& program_;
  const Plan& plan_ = program_.run;
  std::vector<bool> has_phases_;  ///< For each loop.
  std::vector<Plan> parts_;       ///< For each phase.
  std::vector<size_t> partners_;  ///< For a phase that begins a loop, the one that ends its trips, and the reverse.
  mutable BufferHistory history_;
};

}  // namespace fusee
