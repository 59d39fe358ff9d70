// Finds the values of a graph's symbolic sizes from the shapes of a call's inputs.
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
  static constexpr const char* kHint = "its hint";

  std::vector<int64_t> values;
  /// For each symbol, the input that set it, or kHint.
  std::vector<std::string> sources;
};

/// Finds values of the symbols for which the declared shapes equal the actual ones. A symbol that the shapes do not
/// determine takes its hint. Throws an Error that names the input if it finds no solution.
Sizes solve_sizes(std::span<const Symbol> symbols, std::span<const GivenShape> given);

/// The size of `symbol` at which `dim` is 0, with the other `sizes` as they are, if `dim` is linear in it and has one.
std::optional<int64_t> size_that_zeroes(const Dim& dim, int symbol, std::vector<int64_t> sizes);

/// "n = 3 (from x), m = 8 (from its hint)".
std::string describe(std::span<const Symbol> symbols, const Sizes& sizes);

}  // namespace fusee
