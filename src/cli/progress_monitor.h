#pragma once

#include <csignal>
#include <exception>
#include <ostream>

#include "compiler/compilation.h"
#include "tools/report/progress_bar.h"

namespace fusee::cli {

class Interrupted : public std::exception {
 public:
  const char* what() const noexcept override { return "interrupted; what was measured is kept"; }
};

/// While it lives, measuring shows its progress, and Ctrl-C stops it with Interrupted. A second one ends the process.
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

void warn_of_store_problem(const Compilation& compilation, std::ostream& err);

}  // namespace fusee::cli
