// The mathematics of Winograd's method, which pack_weights applies to filters and the winograd family to images.
#pragma once

#include <span>
#include <vector>

#include "graph/value.h"

namespace fusee::cpu {

/// Winograd's method for one square output patch of a 3 x 3 convolution. Along each axis the filter and the input under
/// the patch are transformed to `points()` numbers, which are multiplied elementwise and transformed back.
///
/// The points are 0, each of `roots()` and then its negative, and infinity.
class Winograd {
 public:
  static constexpr int kTaps = 3;
  using Matrix = std::vector<std::vector<double>>;

  /// Whether there is a transform for this convolution's patches of `side` pixels.
  static bool applies(const op::Conv& conv, int side);

  explicit Winograd(int side) : side_(side) {}

  int side() const { return side_; }
  int points() const { return side_ + kTaps - 1; }
  /// The points of both axes together.
  int planes() const { return points() * points(); }
  std::span<const double> roots() const;

  Matrix of_filter() const;  ///< [points, kTaps]
  Matrix to_filter() const;  ///< [kTaps, points]. It undoes of_filter().

 private:
  std::vector<double> finite_points() const;

  int side_;
};

/// As a constant of a graph: the matrix that applies `one_axis` along both axes, [rows * rows, columns * columns].
Value for_both_axes(Builder& builder, const Winograd::Matrix& one_axis, DType dtype);

}  // namespace fusee::cpu
