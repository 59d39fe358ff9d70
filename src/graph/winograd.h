#pragma once

#include <span>
#include <vector>

#include "graph/op.h"

namespace fusee {

/// Winograd's way to a square patch of a 3 x 3 convolution. Along each axis the filter and the input under the patch
/// are transformed to `points()` numbers, which are multiplied one by one and transformed back.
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
  Matrix of_input() const;   ///< [points, points]
  Matrix to_output() const;  ///< [side, points]

 private:
  std::vector<double> finite_points() const;

  int side_;
};

}  // namespace fusee
