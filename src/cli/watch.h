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
class Watch {
 public:
  Watch();
  ~Watch();
  Watch(const Watch&) = delete;
  Watch& operator=(const Watch&) = delete;

  tune::Observer observer();
  static void stop_if_interrupted();

 private:
  report::ProgressBar bar_;
  struct sigaction previous_{};
};

void warn_of_store(const Compilation& compilation, std::ostream& err);

}  // namespace fusee::cli
