#include "cli/progress_monitor.h"

#include <atomic>

namespace fusee::cli {
namespace {

std::atomic<bool> interrupted = false;

}  // namespace

ProgressMonitor::ProgressMonitor() {
  interrupted = false;
  struct sigaction action{};
  action.sa_flags = SA_RESETHAND | SA_RESTART;
  action.sa_handler = [](int /*signal*/) { interrupted = true; };
  sigaction(SIGINT, &action, &previous_);
}

ProgressMonitor::~ProgressMonitor() { sigaction(SIGINT, &previous_, nullptr); }

tune::Observer ProgressMonitor::observer() {
  return [this](double done, std::string_view subject) {
    stop_if_interrupted();
    bar_.show(done, subject);
  };
}

void ProgressMonitor::stop_if_interrupted() {
  if (interrupted) throw Interrupted();
}

void warn_of_store_problem(const Compilation& compilation, std::ostream& err) {
  if (const std::string problem = compilation.store_problem(); !problem.empty()) {
    err << "fusee: warning: " << problem << '\n';
  }
}

}  // namespace fusee::cli
