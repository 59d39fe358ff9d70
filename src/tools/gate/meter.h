#pragma once

#include <memory>
#include <optional>

#include "support/trace.h"
#include "tools/gate/counter.h"
#include "tools/gate/counts.h"

namespace fusee::gate {

/// Counts instructions by phase: that is the innermost stage, Fusee's or PyTorch's, that is open on this thread.
class Meter {
 public:
  explicit Meter(std::unique_ptr<Counter> counter);

  void start();
  /// A row for each phase, whose sum is the whole. `python` gives the versions of a Python benchmark.
  Counts stop(const std::string& python = "");

 private:
  class Laps;
  std::shared_ptr<Laps> laps_;
  std::optional<trace::Listening> listening_;
};

double total_of(const Counts& phases);

/// Adds a benchmark's row to the results, and one for each of its phases that is above kLeastPhase.
void add_benchmark(Counts& results, const std::string& name, const Counts& phases);

}  // namespace fusee::gate
