#pragma once

#include <string_view>

#include "support/stopwatch.h"

namespace fusee::report {

/// One line on the standard error, if that is a terminal, once the work has taken a second. It is erased at the end.
class ProgressBar {
 public:
  /// Work that follows other work within a second counts as more of the same, as the graphs of one model do.
  ProgressBar();
  ~ProgressBar();
  ProgressBar(const ProgressBar&) = delete;
  ProgressBar& operator=(const ProgressBar&) = delete;

  void show(double done, std::string_view subject);

 private:
  Stopwatch stopwatch_;
  bool shown_ = false;
};

}  // namespace fusee::report
