#pragma once

#include <string>
#include <vector>

#include "graph/graph.h"
#include "shape/tensor.h"

namespace fusee::test {

/// A graph with one call's inputs.
struct DecoderCase {
  std::string text;
  Module module;
  std::vector<int64_t> sizes;
  std::vector<Tensor> inputs;
};

/// A product of quantised weights, in any encoding and with any kind of left side. Some also gather rows of them.
DecoderCase random_quantized_product(uint64_t seed);

/// An attention with bounds, some of which are empty or reach outside the keys. Its keys lie in a longer cache.
DecoderCase random_bounded_attention(uint64_t seed);

}  // namespace fusee::test
