// Interpolation along one axis of a tensor. The elements at the axis's ends repeat beyond them.
#pragma once

#include "graph/value.h"

namespace fusee::ops {

/// Where each output element samples the input: two vectors, as long as the output's axis.
struct SamplePoints {
  Value index;     ///< Of the input element at or before the point, as i64.
  Value fraction;  ///< Of the way from that element to the next.
};

/// The second element of each pair lies `reach` after the first.
Value resize_linear(Value x, int axis, const SamplePoints& points, const Dim& reach);
/// By the cubic convolution of Keys with a = -0.75.
Value resize_cubic(Value x, int axis, const SamplePoints& points);

}  // namespace fusee::ops
