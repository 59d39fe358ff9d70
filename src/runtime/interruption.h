#pragma once

#include <chrono>
#include <cstdint>

// A plan with loops may run for ever, so its host gets a chance to stop it.
namespace fusee {

/// While a plan's loops run, `check` is called a few times a second, on the caller's thread and between two trips.
/// What it throws ends the call, and leaves the executable usable. It holds for the whole process; null is none.
void set_interruption_check(void (*check)());

/// Calls that check for one run of a plan. A trip may take less time than reading the clock, so it counts their work.
class InterruptionTimer {
 public:
  /// `work` is a rough count of cycles.
  void add(int64_t work) {
    unclocked_work_ += work;
    if (unclocked_work_ >= kWorkBetweenReadings) check_if_due();
  }

 private:
  static constexpr int64_t kWorkBetweenReadings = 1'000'000;

  void check_if_due();

  int64_t unclocked_work_ = 0;
  std::chrono::steady_clock::time_point last_check_;  ///< Or the first reading of the clock; zero before that.
};

}  // namespace fusee
