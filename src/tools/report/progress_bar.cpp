#include "tools/report/progress_bar.h"

#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <tuple>

#include "support/error.h"

namespace fusee::report {
namespace {

void replace_line(int descriptor, const std::string& text) {
  // A line that wraps could not be erased.
  winsize size{};
  const bool known = ioctl(descriptor, TIOCGWINSZ, &size) == 0 && size.ws_col > 0;
  const std::string line = fmt::format("\r{}\x1b[K", text.substr(0, known ? size.ws_col - 1 : text.size()));
  std::ignore = write(descriptor, line.data(), line.size());
}

}  // namespace

ProgressBar::~ProgressBar() {
  if (shown_) replace_line(descriptor_, "");
}

void ProgressBar::show(double done, std::string_view subject) {
  constexpr int kWidth = 20;
  if (stopwatch_.seconds() < 1 || isatty(descriptor_) == 0) return;
  shown_ = true;
  const std::string filled(static_cast<size_t>(std::clamp(done, 0.0, 1.0) * kWidth), '#');
  replace_line(descriptor_, fmt::format("Fusee is measuring [{:<{}}] {:.0f} s, {}; Ctrl-C keeps the results", filled,
                                        kWidth, stopwatch_.seconds(), subject));
}

}  // namespace fusee::report
