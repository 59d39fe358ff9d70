#pragma once

#include <span>
#include <string>
#include <vector>

#include "graph/graph.h"
#include "shape/tensor.h"

namespace fusee::test {

/// What the values of a random graph's input must be like.
struct InputRule {
  enum class Kind : uint8_t {
    kSmall,    ///< As from random_tensor.
    kWhole,    ///< Whole numbers in [-4, 4].
    kAwkward,  ///< With the dtype's extremes, zeros, infinities and NaN among them.
    kIndex,    ///< In [least, end).
  };
  Kind kind = Kind::kSmall;
  Dim least;
  Dim end;
};

/// A graph that is valid, and raises nothing, while no symbol is above kLargestSymbol.
struct RandomGraph {
  static constexpr int64_t kLargestSymbol = 19;

  uint64_t seed = 0;
  Module module;
  std::vector<InputRule> rules;
  /// For each output, how far a kernel may be from the interpreter. With 0, the bits must be the same.
  std::vector<double> tolerances;

  /// The graph is over all kinds of node and all dtypes. If it is `symbolic`, it has two symbols.
  static RandomGraph make(uint64_t seed, bool symbolic);

  std::vector<int64_t> hints() const { return hints_of(module.main().symbols); }
  std::vector<Tensor> inputs(std::span<const int64_t> sizes) const;
  /// Compares `actual` with the interpreter's outputs.
  void expect_agreement(std::span<const Tensor> actual, std::span<const Tensor> interpreted) const;
  /// The seed and the text, for a failure's message.
  std::string describe() const;
};

/// The values of `dtype` that most often show a mistake.
std::vector<Scalar> awkward_values(DType dtype);

}  // namespace fusee::test
