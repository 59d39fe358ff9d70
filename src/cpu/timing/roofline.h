// Measures the limits of this machine, against which reports show how good a kernel is.
#pragma once

#include <vector>

#include "cpu/timing/timer.h"
#include "plan/target.h"
#include "runtime/executor.h"
#include "schedule/traffic.h"
#include "support/options.h"

namespace fusee::cpu {

/// The most that this machine computes and reads in a second, with one ISA and thread count.
struct Roofline {
  struct Level {
    double bytes;  ///< The cache's capacity.
    double bytes_per_second;
  };

  double flops = 0;  ///< In float32.
  std::vector<Level> caches;
  double memory_bytes_per_second = 0;
  /// Whether that rate is for reads and writes together, as a GPU's is. A CPU's is for reading, and its writes and its
  /// reads from caches may go on meanwhile.
  bool memory_rate_includes_writes = false;

  /// The best that has been seen with this ISA and thread count. Arithmetic is measured again on each call, since a
  /// core that is shared may be at half speed for seconds. The first call takes about a third of a second.
  static Roofline measure(Isa isa, Threads threads);

  /// A lower bound on the kernel's time, in a model whose weights are at `residence`.
  double least_seconds(const Kernel& kernel, const Traffic& traffic, const Target& target, Residence residence) const;
};

/// The operations in one of the kernel's multiply-add instructions, relative to a float32 instruction.
double instruction_width(const Kernel& kernel, const Target& target);

}  // namespace fusee::cpu
