// Takes one measurement at a time: a race between a kernel's configs, or between a fusion and its parts.
#pragma once

#include <functional>
#include <vector>

#include "tune/choices.h"
#include "tune/code_cache.h"
#include "tune/race.h"

namespace fusee::tune {

/// Sets up single races, and records their results. Each method throws an Error for what cannot be timed.
class Measurer {
 public:
  /// `seconds_left` may throw, to stop a race. `threads` are used to compile the contenders.
  Measurer(Choices& choices, CodeCache& code, Timer& timer, Threads threads, std::function<double()> seconds_left)
      : choices_(choices), code_(code), timer_(timer), threads_(threads), seconds_left_(std::move(seconds_left)) {}

  /// Up to `count` configs that the kernel has not tried: the cost model's shortlist, then the neighbours of the best
  /// so far. Racing them until none is left is coordinate descent, and it can resume from the store.
  std::vector<Kernel> challengers(int kernel, size_t count) const;

  /// Times the kernel's present config, and adopts a challenger that gives the same bits and beats it.
  void race_configs(int kernel, std::vector<Kernel> challengers, int least_rounds);

  /// Times the kernels with the group's candidates fused and apart, unless that is expected to take more than
  /// `seconds`. Returns whether the race was run to its end.
  bool race_fusion(int group, int least_rounds, double seconds);

 private:
  bool expired() const { return seconds_left_() <= 0; }
  bool compiles(std::span<const Kernel> kernels);

  Choices& choices_;
  CodeCache& code_;
  Timer& timer_;
  Threads threads_;
  std::function<double()> seconds_left_;
};

}  // namespace fusee::tune
