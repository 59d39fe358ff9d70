// Tuning that a host's calls pay for, and take part in. No call waits for it.
#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <span>
#include <vector>

#include "compiler/compilation.h"
#include "runtime/executable.h"

namespace fusee {

/// Chooses the executable for each call of one graph. Many threads may use it at once.
///
/// Calls are sorted into ranges of sizes, in each of which the work differs by a factor of two at most. A range earns
/// credit from the time that its calls take, spends that on turns of the background thread, and has a program of its
/// own once one is faster. The home range is that of the hints.
class LiveTuning {
 public:
  /// `first` is the executable of the compilation's present program.
  LiveTuning(std::shared_ptr<Compilation> compilation, std::shared_ptr<const Executable> first);
  /// Cancels a turn in progress, and does not wait for it.
  ~LiveTuning();
  LiveTuning(const LiveTuning&) = delete;
  LiveTuning& operator=(const LiveTuning&) = delete;

  std::shared_ptr<const Executable> executable_for(std::span<const int64_t> sizes);

 private:
  class Work;
  class Range;

  std::shared_ptr<const Work> work_;
  std::shared_ptr<Range> home_;
  std::mutex mutex_;
  std::map<int, std::shared_ptr<Range>> ranges_;  ///< All but home, by the logarithm of their work.
};

}  // namespace fusee
