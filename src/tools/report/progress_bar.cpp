#include "tools/report/progress_bar.h"

#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <optional>
#include <tuple>

#include "support/error.h"

namespace fusee::report {
namespace {

thread_local Stopwatch since_last_start;
thread_local std::optional<Stopwatch> since_last_end;

void replace_line(const std::string& text) {
  // A line that wraps could not be erased.
  winsize size{};
  const bool known = ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0;
  const std::string line = fmt::format("\r{}\x1b[K", text.substr(0, known ? size.ws_col - 1 : text.size()));
  std::ignore = write(STDERR_FILENO, line.data(), line.size());
}

}  // namespace

ProgressBar::ProgressBar() {
  if (since_last_end && since_last_end->seconds() < 1) stopwatch_ = since_last_start;
  since_last_start = stopwatch_;
}

ProgressBar::~ProgressBar() {
  since_last_end.emplace();
  if (shown_) replace_line("");
}

void ProgressBar::show(double done, std::string_view subject) {
  constexpr int kWidth = 20;
  if (stopwatch_.seconds() < 1 || isatty(STDERR_FILENO) == 0) return;
  shown_ = true;
  const std::string filled(static_cast<size_t>(std::clamp(done, 0.0, 1.0) * kWidth), '#');
  replace_line(fmt::format("Fusee is measuring [{:<{}}] {:.0f} s, {}; Ctrl-C keeps the results", filled, kWidth,
                           stopwatch_.seconds(), subject));
}

}  // namespace fusee::report
