// Executable, the runtime's entry point: it maps a Program's code, prepares its weights and runs it.
#pragma once

#include <memory>
#include <span>
#include <vector>

#include "plan/plan.h"
#include "runtime/executor.h"
#include "runtime/phased_plan.h"
#include "runtime/prepared.h"
#include "runtime/segments.h"
#include "shape/tensor.h"

namespace fusee {

class Executable;
enum class Tenure : uint8_t;

/// Is told how long each successful run took, on the thread that ran it.
class RunListener {
 public:
  struct Run {
    const Executable& executable;
    std::span<const int64_t> sizes;
    double seconds;
    std::span<const double> kernel_seconds;  ///< For each of the program's kernels, if they were timed.
  };

  virtual ~RunListener() = default;
  virtual void ran(const Run& run) = 0;
};

/// A Program, mapped and ready. It is immutable, and may be called from many threads at once.
///
/// Inputs and outputs are dense, row-major, of the ports' types at `sizes`, and may lie at any address.
/// Outputs overlap neither each other nor the inputs, except for the program's aliases.
class Executable {
 public:
  /// Throws an Error if this CPU cannot run the program's ISA.
  explicit Executable(const Program& program);
  virtual ~Executable();
  Executable(const Executable&) = delete;
  Executable& operator=(const Executable&) = delete;

  const Program& program() const;

  // These two are for programs that run on the CPU.

  /// Maps another program for the same graph. The arenas of the two are freed only when both are gone.
  std::shared_ptr<const Executable> successor(const Program& program, Tenure tenure) const;
  /// The same code, which reports its runs to the listener for as long as that lives.
  std::shared_ptr<const Executable> watched(std::weak_ptr<RunListener> listener, bool times_kernels) const;

  /// A rough count of the cycles that a run takes, with one trip of each loop. It checks the sizes as run() does.
  int64_t cycles(std::span<const int64_t> sizes, int threads) const;

  /// Allocates the memory for one prepare(), and faults its pages in on a background thread. For large weights that
  /// takes longer than packing them. Returns null if it would not save time.
  virtual std::shared_ptr<const Prepared> reserve() const;

  /// Runs the prepare plan, which reads only the frozen inputs. Returns null for a program with nothing to prepare. A
  /// `hook` is told which inputs are no longer needed.
  virtual std::shared_ptr<const Prepared> prepare(std::span<const void* const> inputs, Threads threads,
                                                  std::shared_ptr<const Prepared> reserved = nullptr,
                                                  const SegmentHook& hook = {}) const;

  /// Throws Error for sizes that break the program's requirements, and IndexError or ZeroDivisionError for a fault.
  /// The executable stays usable after any of them. With a `hook`, an output needs no address until its segment.
  virtual void run(std::span<const int64_t> sizes, std::span<const void* const> inputs, const Prepared* prepared,
                   std::span<void* const> outputs, Threads threads, const SegmentHook& hook = {},
                   RunProgress* progress = nullptr) const;

  /// As run(), for any program, also one with an output whose size comes from data. `allocate` is called in order for
  /// each output that has no memory: before the run, but from the first such output on, after it.
  void run_allocating(std::span<const int64_t> sizes, std::span<const void* const> inputs, const Prepared* prepared,
                      std::vector<std::optional<void*>> outputs, const AllocateOutput& allocate, Threads threads,
                      RunProgress* progress = nullptr) const;

  /// Checks the inputs against the ports, then prepares, allocates the outputs and runs.
  std::vector<Tensor> operator()(std::span<const Tensor> inputs, std::span<const int64_t> given = {},
                                 Threads threads = {}) const;

 protected:
  /// For a subclass that runs the program on another device. It maps only the given kernels.
  Executable(const Program& program, std::span<const KernelImage> mapped);

  /// Checks the arguments of run(), and gives the run plan at these sizes.
  std::shared_ptr<const SizedPlan> plan_for(std::span<const int64_t> sizes, size_t inputs, const Prepared* prepared,
                                            size_t outputs) const;

 private:
  struct State;
  class TimedRun;

  explicit Executable(std::shared_ptr<const State> state) : state_(std::move(state)) {}
  void check_counts(size_t sizes, size_t inputs, const Prepared* prepared, size_t outputs) const;

  std::shared_ptr<const State> state_;
  std::weak_ptr<RunListener> listener_;
  bool times_kernels_ = false;
};

}  // namespace fusee
