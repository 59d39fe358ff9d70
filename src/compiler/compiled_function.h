// A compiled graph that can be called. PyTorch, model files and the command all run theirs through this one class.
#pragma once

#include <memory>
#include <mutex>
#include <span>

#include "compiler/compilation.h"
#include "compiler/live_tuning.h"
#include "runtime/executable.h"

namespace fusee {

/// Maps a graph's code, packs its weights, tunes it, and swaps in the program that tuning finds. Many threads may use
/// it at once.
///
/// The caller keeps the packed weights, since only the caller knows when the weights have changed. Packed weights stay
/// valid for every later executable.
class CompiledFunction {
 public:
  CompiledFunction(const Module& module, CompileSettings settings);

  /// For reports.
  const std::shared_ptr<Compilation>& compilation() const { return compilation_; }

  /// The first program's executable. Every later one has the same ports and the same prepare plan.
  const std::shared_ptr<const Executable>& first_executable() const { return first_; }
  /// The executable for one call with these sizes. The call must hold on to it, since another thread may replace it.
  std::shared_ptr<const Executable> executable_for(std::span<const int64_t> sizes) const;

  /// Allocates the memory for the packed weights in advance, for a function that will be called soon.
  void reserve();

  /// Like Executable::prepare, but packed weights with the same bytes are shared by all functions of the process. So a
  /// model that is compiled for several shapes holds one copy.
  std::shared_ptr<const Prepared> prepare(std::span<const void* const> inputs, Threads threads,
                                          const SegmentHook& hook = {});

  /// See Compilation::wants_tuning.
  bool wants_tuning(std::span<const int64_t> sizes) const { return compilation_->wants_tuning(sizes); }
  /// Measures on a call's own inputs, which it only reads.
  void tune(std::span<const void* const> inputs, const Prepared* prepared, Executor& executor,
            const tune::Observer& observer = {}) const;

 private:
  std::shared_ptr<Compilation> compilation_;
  std::shared_ptr<const Executable> first_;
  std::unique_ptr<LiveTuning> live_;  ///< If set, it chooses the executables.
  mutable std::mutex mutex_;          ///< Guards these three.
  mutable int revision_;
  mutable std::shared_ptr<const Executable> executable_;
  std::shared_ptr<const Prepared> reserved_;
};

}  // namespace fusee
