// Lets the host stop a plan with loops, which may otherwise run for ever.
#pragma once

#include <chrono>
#include <cstdint>

namespace fusee {

/// While a plan's loops run, `check` is called a few times a second, on the caller's thread and between two trips. An
/// exception from it ends the call, and leaves the executable usable. The setting is process-wide; null removes it.
void set_interruption_check(void (*check)());

/// Calls the interruption check during one run of a plan. A trip may take less time than reading the clock, so the
/// timer adds up the trips' work, and reads the clock only now and then.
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
  std::chrono::steady_clock::time_point last_check_;  ///< At first zero, then the first clock reading.
};

}  // namespace fusee
