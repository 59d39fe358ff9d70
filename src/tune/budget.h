// How long a graph may be tuned for, and how its regions share that time.
#pragma once

#include <atomic>
#include <map>
#include <mutex>
#include <optional>

#include "support/options.h"
#include "tune/records.h"

namespace fusee::tune {

/// What `max` may spend at once, and what tuning during calls may spend in all.
inline constexpr double kLongestBudgetSeconds = 60;

/// The seconds that a graph may be measured for at once, over all compiles.
double budget_seconds(Effort effort, std::optional<double> tune_seconds, double run_seconds);

/// Whether tuning with this budget would do nothing.
bool is_settled(const GraphRecord& record, double budget_seconds);

/// One budget for the regions of a graph, shared out by their run times. It may be used from many threads.
class SharedBudget {
 public:
  /// Every region is added before any is tuned.
  void add(Key region, double run_seconds);
  bool has_several() const;

  /// Equal regions have one record, so the first of them gets the shares of all.
  double seconds_for(Key region, Effort effort, std::optional<double> tune_seconds) const;

  /// Time that earlier regions did not use goes to the next region, whose own share may be too small for a race.
  double take_spare() { return spare_.exchange(0); }
  void give_spare(double seconds) { spare_ += seconds; }

  /// After an interruption no other region starts.
  void stop() { stopped_ = true; }
  bool stopped() const { return stopped_; }

 private:
  mutable std::mutex mutex_;
  std::map<Key, double> run_seconds_;
  int regions_ = 0;
  std::atomic<double> spare_ = 0;
  std::atomic<bool> stopped_ = false;
};

}  // namespace fusee::tune
