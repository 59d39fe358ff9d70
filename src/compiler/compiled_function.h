// A compiled graph that can be called. PyTorch, model files and the command all run theirs through this one class.
#pragma once

#include <memory>
#include <mutex>
#include <span>

#include "compiler/compilation.h"
#include "runtime/executable.h"

namespace fusee {

/// It maps the code, packs weights, tunes, and swaps in the program that tuning finds. It may be used from many
/// threads.
///
/// The caller keeps the packed weights, since only it knows when its weights have changed. They stay valid for every
/// later executable.
class CompiledFunction {
 public:
  CompiledFunction(const Module& module, CompileSettings settings);

  /// For reports.
  const std::shared_ptr<Compilation>& compilation() const { return compilation_; }

  /// That of the best program so far. A call keeps the one that it began with, as another thread may replace it.
  std::shared_ptr<const Executable> executable() const;

  /// For a function that will be called soon: gets the memory for its packed weights meanwhile.
  void reserve();

  /// As Executable::prepare. What any function of the process has packed to the same bytes is kept only once, so a
  /// model that is compiled for several shapes holds one copy.
  std::shared_ptr<const Prepared> prepare(std::span<const void* const> inputs, Threads threads,
                                          const SegmentHook& hook = {});

  /// As for a Compilation.
  bool wants_tuning(std::span<const int64_t> sizes) const { return compilation_->wants_tuning(sizes); }
  /// Measures on a call's own inputs, which it only reads.
  void tune(std::span<const void* const> inputs, const Prepared* prepared, Executor& executor,
            const tune::Observer& observer = {}) const;

 private:
  std::shared_ptr<Compilation> compilation_;
  mutable std::mutex mutex_;  ///< Guards these three.
  mutable int revision_;
  mutable std::shared_ptr<const Executable> executable_;
  std::shared_ptr<const Prepared> reserved_;
};

}  // namespace fusee
