// A race whose samples are a host's own calls.
#pragma once

#include <atomic>
#include <deque>
#include <functional>
#include <memory>
#include <mutex>
#include <random>
#include <vector>

#include "runtime/executable.h"

namespace fusee {

/// The background thread orders some rounds at a time, and sleeps. Each call then runs the entrant that is next in the
/// order, and reports its time.
class LiveRace {
 public:
  struct Entrant {
    std::shared_ptr<const Executable> executable;
    std::vector<int> kernels;  ///< As in tune::Entrant.
  };

  /// `is_abandoned` tells the background thread to stop waiting for calls.
  LiveRace(std::vector<Entrant> entrants, std::function<bool()> is_abandoned);

  // For calls, on any thread.

  /// Null if no sample is wanted now.
  std::shared_ptr<const Executable> next_executable() const;
  /// `work` is the call's work over the work at the hints. Returns the seconds that the call lost by running a
  /// challenger.
  double record(const RunListener::Run& run, double work);

  /// For the background thread: a tune::Sampler. It may throw tune::Cancelled.
  double sample(int entrant);

 private:
  struct Slot {
    int entrant;
    bool counts = true;  ///< An executable's first run does not.
  };
  struct Sample {
    double own_seconds;   ///< In the entrant's kernels.
    double call_seconds;  ///< In the whole call.
    double work;
  };

  void run_more_rounds(int for_entrant);
  double at_hints(const Sample& sample);

  const std::vector<Entrant> entrants_;
  const std::function<bool()> is_abandoned_;

  mutable std::mutex mutex_;  ///< Guards these three.
  std::deque<Slot> order_;
  std::vector<std::vector<Sample>> samples_;  ///< For each entrant and round.
  double incumbent_seconds_ = 0;              ///< Of its latest call, for a `work` of 1.

  std::vector<size_t> taken_;  ///< For each entrant, how many samples it has given.
  std::mt19937 random_{std::random_device()()};
};

}  // namespace fusee
