// Counter-based random numbers, built from elementwise nodes.
#pragma once

#include "graph/value.h"

namespace fusee::ops {

/// Each element is a function of the seed, the number of the draw and its row-major position. So it can be computed
/// anywhere in a kernel, and is the same for every layout, tile and number of threads.
class Random {
 public:
  /// `seed` is an i64 of rank 0.
  explicit Random(Value seed) : seed_(cast(seed, DType::kU64)) {}

  /// An independent generator for each value of the integer `number`.
  Random stream(Value number) const;

  /// Random u64 values.
  Value bits(const Shape& shape);
  /// In [0, 1), in steps that the dtype holds exactly.
  Value uniform(const Shape& shape, DType dtype);
  // These are for f32 and f64.
  Value normal(const Shape& shape, DType dtype);
  /// With a mean of 1, and never 0.
  Value exponential(const Shape& shape, DType dtype);

 private:
  Value seed_;
  int64_t draws_ = 0;
};

}  // namespace fusee::ops
