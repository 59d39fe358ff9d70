// Generates values for the inputs that the user does not give, to suit the way the graph uses them.
#pragma once

#include <limits>
#include <span>
#include <vector>

#include "graph/graph.h"
#include "shape/tensor.h"

namespace fusee::cli {

/// The constraints on an input's values that follow from how the graph uses it.
struct Use {
  static constexpr int64_t kNotAnIndex = std::numeric_limits<int64_t>::max();

  bool positive = false;              ///< It reaches a root, a logarithm, a power or a divisor.
  int64_t index_limit = kNotAnIndex;  ///< The shortest axis that it indexes.
  int64_t sum_length = 1;             ///< The longest matmul or conv sum in which it is the weights.
};

/// Returns a Use for each parameter of the module's entry point.
std::vector<Use> find_uses(const Module& module, std::span<const int64_t> sizes);

/// Seeded random values that satisfy `use`. Integers that are not used directly as indices are `filler`, or 1 if they
/// must be positive.
Tensor synthetic_input(DType dtype, std::vector<int64_t> shape, const Use& use, uint64_t seed, int64_t filler);

}  // namespace fusee::cli
