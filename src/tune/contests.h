#pragma once

#include <functional>
#include <vector>

#include "tune/bench.h"
#include "tune/choices.h"
#include "tune/code_cache.h"
#include "tune/race.h"

namespace fusee::tune {

/// Sets up single races, and records their results. Each method throws an Error for what cannot be timed.
class Contests {
 public:
  /// `expired` may throw, to stop a race.
  Contests(Choices& choices, CodeCache& code, Setting& setting, std::function<bool()> expired)
      : choices_(choices), code_(code), setting_(setting), expired_(std::move(expired)) {}

  /// Up to `count` configs that the kernel has not tried: the cost model's shortlist, then the neighbours of the best
  /// so far. Racing them until none is left is coordinate descent, and it can resume from the store.
  std::vector<Kernel> challengers(int kernel, size_t count) const;

  /// Times the kernel's present config, and adopts a challenger that gives the same bits and beats it.
  void race_configs(int kernel, std::vector<Kernel> challengers, int least_rounds);

  /// Times the kernels with the group's pairs fused and apart, unless that is expected to take more than `seconds`.
  /// Returns whether the race was run to its end.
  bool race_fusion(int group, int least_rounds, double seconds);

 private:
  bool compiles(std::span<const Kernel> kernels);

  Choices& choices_;
  CodeCache& code_;
  Setting& setting_;
  std::function<bool()> expired_;
};

}  // namespace fusee::tune
