// The reference interpreter, which defines what a graph computes.
#pragma once

#include <span>
#include <vector>

#include "graph/graph.h"
#include "shape/tensor.h"

namespace fusee {

/// The reference meaning of a graph: one node at a time, with sums in f64. `sizes` gives the symbols' values.
/// Throws IndexError and ZeroDivisionError where kernels do.
std::vector<Tensor> interpret(const Module& module, std::span<const Tensor> inputs,
                              std::span<const int64_t> sizes = {});
std::vector<Tensor> interpret(const Graph& graph, std::span<const Tensor> inputs, std::span<const int64_t> sizes = {});

}  // namespace fusee
