#pragma once

#include <optional>

#include "graph/value.h"

// Resampling along one axis. Positions are computed in f32, or in f64 for an f64 input.
namespace fusee::ops {

/// Where output element i samples the input, for a step of s input elements.
enum class Sampling : uint8_t {
  kStarts,   ///< At i s.
  kCentres,  ///< Elements are cells, and the centre of one maps to (i + 0.5) s.
  kCorners,  ///< The first and last elements coincide with the input's.
};

struct Resize {
  int axis = 0;
  Dim size;
  Sampling sampling = Sampling::kStarts;
  std::optional<double> factor;  ///< The reciprocal of the step, if that is not the ratio of the sizes.
};

Value resize_nearest(Value x, const Resize& resize);
Value resize_linear(Value x, const Resize& resize);
/// By the cubic convolution of Keys with a = -0.75. The edges repeat.
Value resize_cubic(Value x, const Resize& resize);

}  // namespace fusee::ops
