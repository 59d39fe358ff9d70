// Takes one measurement at a time: a race between a kernel's configs, between a fusion and its parts, or between
// whole calls.
#pragma once

#include <functional>
#include <vector>

#include "tune/call_timer.h"
#include "tune/choices.h"
#include "tune/code_cache.h"
#include "tune/race.h"

namespace fusee::tune {

/// Sets up single races, and records their results. Each method throws an Error for what cannot be timed.
class Measurer {
 public:
  /// `seconds_left` may throw, to stop a race. `threads` are used to compile the contenders. `calls` may be null.
  Measurer(Choices& choices, CodeCache& code, Timer& timer, CallTimer* calls, Threads threads,
           std::function<double()> seconds_left)
      : choices_(choices),
        code_(code),
        timer_(timer),
        calls_(calls),
        threads_(threads),
        seconds_left_(std::move(seconds_left)) {}

  /// Up to `count` configs that the kernel has not tried: the cost model's shortlist, then the neighbours of the best
  /// so far. Racing them until none is left is coordinate descent, and it can resume from the store.
  std::vector<Kernel> challengers(int kernel, size_t count) const;

  /// Times the kernel's present config, and adopts a challenger that gives the same bits and beats it.
  void race_configs(int kernel, std::vector<Kernel> challengers, int least_rounds);

  /// Times the kernels with the group's candidates fused and apart, unless that is expected to take more than
  /// `seconds`. Returns whether the race was run to its end.
  bool race_fusion(int group, int least_rounds, double seconds);

  /// Whether a whole call is faster with the choices' changes than without. True if no calls can be timed.
  bool are_changes_faster();

 private:
  bool is_live() const { return calls_ && calls_->is_live(); }
  std::unique_ptr<Bench> set_up(std::vector<Contender> contenders);
  /// Samples from the host's calls, for entrants that are the given contenders of a bench. An entrant's time is divided
  /// by `runs`.
  Sampler in_live_calls(Bench& bench, std::span<const int> contenders, std::vector<Entrant> entrants, int64_t runs);
  bool expired() const { return seconds_left_() <= 0; }
  bool compiles(std::span<const Kernel> kernels);

  Choices& choices_;
  CodeCache& code_;
  Timer& timer_;
  CallTimer* calls_;
  Threads threads_;
  std::function<double()> seconds_left_;
};

/// The rounds that a race between whole calls takes at least, where the calls are a host's own.
inline constexpr int kLeastLiveRounds = 24;

/// Whether entrant 1 is faster than entrant 0 in most rounds. It takes at least `least_rounds`, even if time has run
/// out.
bool is_faster(const Sampler& sample, int least_rounds, const std::function<bool()>& expired);

}  // namespace fusee::tune
