// Random graphs whose sizes come from data. All their arithmetic is exact.
#pragma once

#include "graph/graph.h"
#include "shape/tensor.h"

namespace fusee::test {

/// Its one given symbol is the length of its one input, a vector of i64.
Graph random_sized_graph(uint64_t seed);

/// Values for that input, from 0 to 9.
Tensor random_digits(uint64_t seed, int64_t count);

}  // namespace fusee::test
