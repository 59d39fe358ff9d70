// The tuner shares out a budget of time between a graph's kernels and fusion candidates.
#pragma once

#include <functional>
#include <optional>
#include <set>
#include <span>
#include <string>

#include "support/stopwatch.h"
#include "tune/budget.h"
#include "tune/measurer.h"

namespace fusee::tune {

/// Called many times a second with the fraction of the work that is done, and with what is being timed. It may throw
/// anything but an Error to stop the work.
using Observer = std::function<void(double done, std::string_view subject)>;

/// Decides what to measure next. Whether a method returns or throws, its measurements are saved in the choices and
/// their store.
class Tuner {
 public:
  /// As for Device::timer_for, `inputs` may be empty. Without `calls`, changes are adopted on their own races alone.
  Tuner(Choices& choices, CodeCache& code, std::span<const void* const> inputs, Threads threads, Observer observer,
        CallTimer* calls = nullptr);

  /// Spends what is left of the budget, first on what costs the model most.
  /// `extra_seconds` may be spent too, but are not recorded as this graph's.
  void tune(double budget_seconds, double extra_seconds = 0);

  /// With no budget: runs the one race that tune() would run next. Returns false if none was left.
  bool take_turn();

  /// With no budget: times each kernel as it is, and searches the configs of those in `searched` to the end.
  void survey_kernels(const std::set<int>& searched);

  /// With no budget: measures each of these groups that is legal and has no record.
  void survey_fusions(std::span<const int> groups);

  /// Why a survey could not time a kernel.
  const std::map<int, std::string>& failures() const { return failures_; }

 private:
  /// Runs `measure`, and returns why it failed, if it did. The reason is empty if only time was short.
  std::optional<std::string> failure_of(const std::function<void()>& measure);
  /// The open groups that are expected to save at least so many seconds, with the most valuable first.
  std::vector<int> open_groups(double least_saving) const;
  void tune_fusions(double until, double least_saving);
  void tune_kernels();
  /// Returns false if every kernel is finished.
  bool race_next_kernel();
  /// Adopts or rejects the changes, if they are expected to save at least this share of a call.
  void judge_changes(double least_share);
  double race_seconds(int kernel, size_t challengers) const;
  bool try_configs(int kernel, std::vector<Kernel> challengers, int least_rounds);
  bool try_fusion(int group, int least_rounds, double seconds);
  bool is_open(int group) const;

  double remaining() const { return deadline_ - clock_.seconds(); }
  /// Calls the observer if that is due, and returns the seconds that remain.
  double observe();
  void checkpoint(bool last);
  void saving(const std::function<void()>& work);

  Stopwatch clock_;
  Choices& choices_;
  CodeCache& code_;
  int threads_;
  std::unique_ptr<Timer> timer_;
  Measurer measurer_;
  Observer observer_;

  double deadline_;
  std::optional<double> spent_before_;  ///< Set while there is a budget.
  std::map<int, std::string> failures_;
  double done_ = 0;
  std::string subject_;
  double last_observed_ = 0;
  double last_saved_ = 0;
};

}  // namespace fusee::tune
