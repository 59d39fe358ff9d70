// Shows progress and handles Ctrl-C during long measurements.
#pragma once

#include <csignal>
#include <exception>
#include <ostream>

#include "compiler/compilation.h"
#include "tools/report/progress_bar.h"

namespace fusee::cli {

/// Thrown after the user has pressed Ctrl-C.
class Interrupted : public std::exception {
 public:
  const char* what() const noexcept override { return "interrupted; what was measured is kept"; }
};

/// While this object exists, its observer shows progress and throws Interrupted after Ctrl-C. A second Ctrl-C ends the
/// process.
class ProgressMonitor {
 public:
  ProgressMonitor();
  ~ProgressMonitor();
  ProgressMonitor(const ProgressMonitor&) = delete;
  ProgressMonitor& operator=(const ProgressMonitor&) = delete;

  tune::Observer observer();
  static void stop_if_interrupted();

 private:
  report::ProgressBar bar_;
  struct sigaction previous_{};
};

/// Prints a warning if the compilation had a problem with the store of tuning results.
void warn_of_store_problem(const Compilation& compilation, std::ostream& err);

}  // namespace fusee::cli
