#pragma once

#include <span>
#include <string>
#include <vector>

#include "shape/type.h"

namespace fusee {

/// An input's shape as the graph declares it, and as the user gave it.
struct GivenShape {
  std::string input;
  Shape declared;
  std::vector<int64_t> actual;
};

struct Sizes {
  std::vector<int64_t> values;
  /// For each symbol, the input that set it, or "its hint".
  std::vector<std::string> sources;
};

/// Values of the symbols that give the inputs their shapes. A symbol that they leave open takes its hint.
/// Throws an Error that names the input if there are none.
Sizes solve_sizes(std::span<const Symbol> symbols, std::span<const GivenShape> given);

/// "n = 3 (from x), m = 8 (from its hint)".
std::string describe(std::span<const Symbol> symbols, const Sizes& sizes);

}  // namespace fusee
