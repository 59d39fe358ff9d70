#pragma once

#include <span>
#include <string>
#include <string_view>

namespace fusee::gate {

/// A graph that is hard on some part of a compiler.
struct Benchmark {
  std::string_view name;
  /// In the .fir form, with `scale` times the calls, depth or ops.
  std::string (*text)(int scale);
};

std::span<const Benchmark> suite();

}  // namespace fusee::gate
