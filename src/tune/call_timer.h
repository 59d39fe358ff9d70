// Times whole calls of a graph, under rival schedules.
#pragma once

#include <functional>
#include <span>
#include <vector>

#include "runtime/executable.h"
#include "schedule/schedule.h"

namespace fusee::tune {

struct Entrant {
  const Schedule* schedule;
  std::vector<int> kernels;  ///< Those whose time in a call counts. If empty, the whole call's does.
};

/// Gives the seconds of an entrant in one call, at the hints. Entrant 0 is in every round, and any other in every round
/// up to its last.
using Sampler = std::function<double(int entrant)>;
/// Makes the program of a schedule. Its first kernels are the schedule's.
using Assembler = std::function<Program(const Schedule&)>;

class CallTimer {
 public:
  virtual ~CallTimer() = default;

  /// Whether the calls are a host's own. They then cost nothing, so kernels race inside them too.
  virtual bool is_live() const = 0;
  /// Throws an Error if the calls cannot be timed. Only one sampler may exist at a time.
  virtual Sampler set_up(std::span<const Entrant> entrants) = 0;
};

/// Makes calls of its own, on the CPU, and times them whole. They only read `inputs`, which are those of the run plan.
/// Any input that is null or missing gets synthetic values.
class RepeatedCalls final : public CallTimer {
 public:
  RepeatedCalls(Assembler assemble, std::span<const void* const> inputs, Threads threads)
      : assemble_(std::move(assemble)), inputs_(inputs), threads_(threads) {}

  bool is_live() const override { return false; }
  Sampler set_up(std::span<const Entrant> entrants) override;

 private:
  Assembler assemble_;
  std::span<const void* const> inputs_;
  Threads threads_;
};

}  // namespace fusee::tune
