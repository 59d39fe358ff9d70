#pragma once

#include <span>
#include <vector>

#include "graph/graph.h"
#include "shape/tensor.h"
#include "testing/random.h"

namespace fusee::test {

/// The values are converted to `dtype`.
Tensor tensor(DType dtype, std::vector<int64_t> shape, const std::vector<double>& values);
std::vector<double> values_of(const Tensor& tensor);

/// Floats are in [-1, 1), and integers in [-8, 8], wrapped if they are unsigned.
Tensor random_tensor(DType dtype, std::vector<int64_t> shape, Random& random);
/// A random_tensor for each parameter, when the symbols are `sizes`.
std::vector<Tensor> random_inputs(const Graph& graph, uint64_t seed = 0, std::span<const int64_t> sizes = {});

/// The types must be equal, and floats may differ by tolerance * (1 + |expected|). NaNs and infinities must match.
void expect_close(const Tensor& actual, const Tensor& expected, double tolerance = 1e-5);
void expect_close(std::span<const Tensor> actual, std::span<const Tensor> expected, double tolerance = 1e-5);

/// Any NaN equals any other, but -0.0 differs from 0.0.
void expect_same_bits(const Tensor& actual, const Tensor& expected);
void expect_same_bits(std::span<const Tensor> actual, std::span<const Tensor> expected);

}  // namespace fusee::test
