// Divides the instruction count of a compile among its phases.
#pragma once

#include <memory>
#include <optional>

#include "support/trace.h"
#include "tools/gate/counter.h"
#include "tools/gate/counts.h"

namespace fusee::gate {

/// Counts instructions by phase. The phase is the innermost stage span, Fusee's or PyTorch's, that is open on the
/// thread that called start().
class Meter {
 public:
  explicit Meter(std::unique_ptr<Counter> counter);

  void start();
  /// Returns a row for each phase. The rows sum to the whole count. `python` gives the versions of Python and PyTorch,
  /// for a Python benchmark.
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
