// Ops that interpolate a tensor x[N, C, spatial...] at arbitrary coordinates.
#pragma once

#include <vector>

#include "graph/value.h"

namespace fusee::ops {

// The weight that Keys's cubic filter gives an element at a distance below 1, and from 1 to 2. For numbers and Values.
template <class T>
T near_cubic(T distance, double a) {
  return (distance * (a + 2) - (a + 3)) * distance * distance + 1;
}
template <class T>
T far_cubic(T distance, double a) {
  return ((distance * a - 5 * a) * distance + 8 * a) * distance - 4 * a;
}

/// An element to read along one axis, and its weight.
struct Tap {
  Value index;
  Value weight;
  Value inside;  ///< Where this is false, the element is 0. Empty for true.
};

/// Converts a float with an integer value to an i64 index, clamped to [0, `last`]. NaN gives 0.
Value index_within(Value place, Value last);

/// Combines the weighted elements for each choice of one tap on each axis. The result has its channels last.
Value combine_corners(Value x, Value batch, const std::vector<std::vector<Tap>>& axes, Value (*combine)(Value, Value));

struct GridSampling {
  enum class Filter : uint8_t { kLinear, kNearest, kCubic };
  enum class Padding : uint8_t { kZeros, kBorder, kReflection };

  Filter filter = Filter::kLinear;
  Padding padding = Padding::kZeros;
  bool corners = false;  ///< Whether -1 and 1 are the centres of the outer elements, rather than their edges.
};

/// The grid is [N, places..., spatial axes]. It holds coordinates from -1 to 1, that of x's last axis first.
Value grid_sample(Value x, Value grid, const GridSampling& sampling);

}  // namespace fusee::ops
