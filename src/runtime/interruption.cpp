#include "runtime/interruption.h"

#include <atomic>

namespace fusee {
namespace {

using Clock = std::chrono::steady_clock;

/// Python's check needs the GIL, for which it may wait 5 ms while the workers stand still.
constexpr std::chrono::milliseconds kPeriod{250};

std::atomic<void (*)()> host_check = nullptr;

}  // namespace

void set_interruption_check(void (*check)()) { host_check = check; }

void InterruptionTimer::check_if_due() {
  unclocked_work_ = 0;
  const auto check = host_check.load();
  if (!check) return;
  if (last_check_ == Clock::time_point()) last_check_ = Clock::now();
  if (Clock::now() - last_check_ < kPeriod) return;
  check();
  last_check_ = Clock::now();
}

}  // namespace fusee
