#include "tune/budget.h"

#include <algorithm>

#include "support/fork.h"

namespace fusee::tune {

double budget_seconds(Effort effort, std::optional<double> tune_seconds, double run_seconds) {
  constexpr double kDefaultSeconds = 0.5;
  constexpr double kDefaultRuns = 100;
  constexpr double kOneRaceSeconds = 0.02;
  if (tune_seconds) return *tune_seconds;
  if (effort != Effort::kDefault) return effort == Effort::kMax ? kLongestBudgetSeconds : 0;
  const double seconds = std::min(kDefaultSeconds, kDefaultRuns * run_seconds);
  return seconds < kOneRaceSeconds ? 0 : seconds;
}

bool is_settled(const GraphRecord& record, double budget_seconds) {
  return record.complete || record.seconds_spent >= budget_seconds;
}

void SharedBudget::add(Key region, double run_seconds) {
  const BriefLock lock(mutex_);
  run_seconds_[region] += run_seconds;
  ++regions_;
}

bool SharedBudget::has_several() const {
  const BriefLock lock(mutex_);
  return regions_ > 1;
}

double SharedBudget::seconds_for(Key region, Effort effort, std::optional<double> tune_seconds) const {
  const BriefLock lock(mutex_);
  double total = 0;
  for (const auto& entry : run_seconds_) total += entry.second;
  return total == 0 ? 0 : budget_seconds(effort, tune_seconds, total) * (run_seconds_.at(region) / total);
}

}  // namespace fusee::tune
