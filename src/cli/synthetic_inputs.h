#pragma once

#include <limits>
#include <span>
#include <vector>

#include "graph/graph.h"
#include "shape/tensor.h"

// Values for the inputs that the user does not give.
namespace fusee::cli {

/// What a graph does with an input, as far as that limits its values.
struct Use {
  static constexpr int64_t kNotAnIndex = std::numeric_limits<int64_t>::max();

  bool positive = false;              ///< It reaches a root, a logarithm, a power or a divisor.
  int64_t index_limit = kNotAnIndex;  ///< The shortest axis that it indexes.
  int64_t sum_length = 1;             ///< The most products that are summed with it as the weights.
};

/// One for each parameter of the entry point.
std::vector<Use> find_uses(const Module& module, std::span<const int64_t> sizes);

/// Seeded values that suit `use`. Integers that index nothing directly are all `filler`.
Tensor synthetic_input(DType dtype, std::vector<int64_t> shape, const Use& use, uint64_t seed, int64_t filler);

}  // namespace fusee::cli
