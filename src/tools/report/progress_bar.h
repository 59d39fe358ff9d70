#pragma once

#include <string_view>

#include "support/stopwatch.h"

namespace fusee::report {

/// One line on a terminal, once the work has taken a second. It is erased at the end.
class ProgressBar {
 public:
  /// It writes nothing unless `descriptor` is a terminal.
  explicit ProgressBar(int descriptor = 2) : descriptor_(descriptor) {}
  ~ProgressBar();
  ProgressBar(const ProgressBar&) = delete;
  ProgressBar& operator=(const ProgressBar&) = delete;

  void show(double done, std::string_view subject);

 private:
  int descriptor_;
  Stopwatch stopwatch_;
  bool shown_ = false;
};

}  // namespace fusee::report
