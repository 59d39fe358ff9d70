// A progress bar on the terminal, for tuning and benchmarks.
#pragma once

#include <string_view>

#include "support/stopwatch.h"

namespace fusee::report {

/// Draws one line on the standard error, if that is a terminal, once the work has taken a second. The destructor erases
/// it.
class ProgressBar {
 public:
  /// A bar that starts within a second of the previous bar's end continues its clock, as for the graphs of one model.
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
