// What tuning asks of a back end, beyond what scheduling does: to generate code, and to time it. src/cpu and src/cuda
// implement it.
#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "runtime/executable.h"
#include "schedule/schedule.h"
#include "support/error.h"

namespace fusee::tune {

struct Code {
  KernelImage image;
  int registers = 0;  ///< A CPU's vector registers, or those of a GPU's thread.
  int spills = 0;
  double compile_seconds = 0;
};

/// A kernel's code as text, for dumps and reports.
struct CodeListing {
  std::string llvm_ir;
  std::string assembly;
};

/// Steps that are timed as one.
struct Contender {
  struct Call {
    Step step;  ///< Its `kernel` is unused.
    const Schedule::StepInfo* info;
    const Kernel* kernel;
    const KernelImage* image;
  };

  std::vector<Call> calls;
  /// Set if the steps are from another schedule than the timer's, which may leave other data in the caches.
  const Schedule* other_schedule = nullptr;
};

/// Runs contenders that compute the same thing, on the same operands. It writes only to memory of its own.
class Bench {
 public:
  virtual ~Bench() = default;

  /// Runs a contender, which warms it up, and tells whether it gives the bits of contender 0.
  virtual bool matches(int contender) = 0;
  /// The seconds that one run takes, with the caches as the model leaves them.
  virtual double sample(int contender) = 0;
};

/// To fill a bench's buffers would take longer than the time that is left.
class TooLargeToTime : public Error {
 public:
  using Error::Error;
};

/// Times steps of one model, under the conditions that they meet inside it.
class Timer {
 public:
  virtual ~Timer() = default;

  /// Sets up a bench, and runs contender 0 as the reference. Throws an Error if the buffers would be too large, or if
  /// no synthetic integers run without a fault. Only one bench may exist at a time.
  virtual std::unique_ptr<Bench> set_up(std::vector<Contender> contenders, double seconds_left) = 0;
  /// From now on the model runs by this schedule.
  virtual void adopt(const Schedule& schedule) = 0;
};

/// What a kernel takes of one of a GPU's multiprocessors.
struct Footprint {
  int64_t shared_bytes = 0;  ///< For each block.
  double occupancy = 0;      ///< The share of the multiprocessor's threads that can run it at once.
};

/// A whole back end.
class Device : public Backend {
 public:
  /// The model of the processor. Timings hold only for that.
  virtual std::string name() const = 0;
  virtual std::shared_ptr<const Executable> load(const Program& program) const = 0;
  /// At the hints. Nothing for a CPU.
  virtual std::optional<Footprint> footprint(const Kernel& /*kernel*/) const { return std::nullopt; }

  /// Safe to call from several threads. It need not set `compile_seconds`.
  virtual Code generate(const Kernel& kernel) const = 0;
  virtual CodeListing list_code(const Kernel& kernel, const std::string& name) const = 0;

  /// A timer for the sizes of the hints. `inputs` are the plan's inputs, which are only read. If it is empty, synthetic
  /// values are used, as they are on a CPU for any input that is null.
  virtual std::unique_ptr<Timer> timer_for(const Schedule& schedule, std::span<const void* const> inputs,
                                           Threads threads) const = 0;
};

}  // namespace fusee::tune
