#include "compiler/live_race.h"

#include <algorithm>

#include "support/fork.h"
#include "tune/background.h"

namespace fusee {

LiveRace::LiveRace(std::vector<Entrant> entrants, std::function<bool()> is_abandoned)
    : entrants_(std::move(entrants)),
      is_abandoned_(std::move(is_abandoned)),
      samples_(entrants_.size()),
      taken_(entrants_.size()) {}

std::shared_ptr<const Executable> LiveRace::next_executable() const {
  const BriefLock lock(mutex_);
  return order_.empty() ? nullptr : entrants_[order_.front().entrant].executable;
}

double LiveRace::record(const RunListener::Run& run, double work) {
  const BriefLock lock(mutex_);
  if (order_.empty() || entrants_[order_.front().entrant].executable.get() != &run.executable) return 0;
  const auto [entrant, counts] = order_.front();
  order_.pop_front();
  if (order_.empty()) tune::end_wait_for_calls();

  const std::vector<int>& kernels = entrants_[entrant].kernels;
  double own_seconds = kernels.empty() ? run.seconds : 0;
  for (const int kernel : kernels) own_seconds += run.kernel_seconds[kernel];
  if (counts) samples_[entrant].push_back({own_seconds, run.seconds, work});
  if (entrant == 0) incumbent_seconds_ = own_seconds / work;
  return incumbent_seconds_ == 0 ? 0 : own_seconds - incumbent_seconds_ * work;
}

double LiveRace::sample(int entrant) {
  if (taken_[entrant] == samples_[entrant].size()) run_more_rounds(entrant);
  return at_hints(samples_[entrant][taken_[entrant]++]);
}

void LiveRace::run_more_rounds(int for_entrant) {
  // The first batch is short, so that few calls get an entrant that is far behind.
  const bool is_first = taken_[for_entrant] == 0;
  const int rounds = is_first ? 3 : 7;
  // An entrant that has left samples untaken has been dropped.
  std::vector<int> running;
  for (int entrant = 0; entrant < std::ssize(entrants_); ++entrant) {
    if (taken_[entrant] == taken_[for_entrant]) running.push_back(entrant);
  }
  std::deque<Slot> order;
  for (const int entrant : is_first ? running : std::vector<int>()) order.push_back({entrant, false});
  for (int round = 0; round < rounds; ++round) {
    std::ranges::shuffle(running, random_);
    for (const int entrant : running) order.push_back({entrant});
  }
  {
    const BriefLock lock(mutex_);
    order_ = std::move(order);
  }
  tune::wait_for_calls([&] {
    if (is_abandoned_()) throw tune::Cancelled();
    return next_executable() == nullptr;
  });
}

/// Calls differ in their sizes, and the machine's speed drifts. Where the other kernels take most of a call, their time
/// tells of both.
double LiveRace::at_hints(const Sample& sample) {
  const Sample& first = samples_[0][0];
  const double usual_rest = first.call_seconds - first.own_seconds;
  const double rest = sample.call_seconds - sample.own_seconds;
  if (usual_rest <= first.own_seconds || rest <= 0) return sample.own_seconds / sample.work;
  return sample.own_seconds * (usual_rest / first.work) / rest;
}

}  // namespace fusee
