#pragma once

#include <vector>

#include "runtime/executor.h"
#include "schedule/traffic.h"
#include "support/options.h"
#include "tune/bench.h"

namespace fusee::tune {

/// The most that this machine computes and reads in a second, with one ISA and thread count.
struct Roofline {
  struct Level {
    double bytes;  ///< It holds so many.
    double bytes_per_second;
  };

  double flops = 0;  ///< In float32.
  std::vector<Level> caches;
  double memory_bytes_per_second = 0;

  /// The best that has been seen with this ISA and thread count. Arithmetic is measured again on each call, since a
  /// core that is shared may be at half speed for seconds. The first call takes about a third of a second.
  static Roofline measure(Isa isa, Threads threads);

  /// No kernel does this work sooner, in a model whose weights are at `residence`. `width` is its instruction_width.
  double least_seconds(const Traffic& traffic, double width, Residence residence) const;
};

}  // namespace fusee::tune
