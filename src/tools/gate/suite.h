// The built-in benchmarks of the compile-time gate.
#pragma once

#include <span>
#include <string>
#include <string_view>

namespace fusee::gate {

/// A graph that stresses one part of the compiler.
struct Benchmark {
  std::string_view name;
  /// Returns the graph as .fir text, with `scale` times the calls, depth or ops.
  std::string (*text)(int scale);
};

std::span<const Benchmark> suite();

}  // namespace fusee::gate
