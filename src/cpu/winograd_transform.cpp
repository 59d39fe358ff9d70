#include "cpu/winograd_transform.h"

#include <algorithm>
#include <array>

namespace fusee::cpu {
namespace {

/// 1, x, x^2 and so on.
std::vector<double> powers(double x, int count) {
  std::vector<double> result{1};
  while (std::ssize(result) < count) result.push_back(result.back() * x);
  return result;
}

/// The coefficients of the product of x - p, for each of the points but the one at `skipped`.
std::vector<double> vanishing_at(const std::vector<double>& points, size_t skipped) {
  std::vector<double> product(points.size() + 1);
  product[0] = 1;
  for (size_t i = 0; i < points.size(); ++i) {
    if (i == skipped) continue;
    for (size_t power = product.size(); power-- > 0;) {
      product[power] = (power > 0 ? product[power - 1] : 0) - points[i] * product[power];
    }
  }
  return product;
}

}  // namespace

bool Winograd::applies(const op::Conv& conv, int side) {
  const auto is_plain = [](const op::WindowAxis& a) { return a.size == kTaps && a.stride == 1 && a.dilation == 1; };
  return (side == 2 || side == 4) && conv.groups == 1 && !conv.pairs && conv.window.size() == 2 &&
         std::ranges::all_of(conv.window, is_plain);
}

std::span<const double> Winograd::roots() const {
  static constexpr std::array kForTwo = {1.0};
  // These roots give less rounding error than 1 and 2, and their products are still exact.
  static constexpr std::array kForFour = {0.625, 1.5};
  return side_ == 2 ? std::span<const double>(kForTwo) : kForFour;
}

std::vector<double> Winograd::finite_points() const {
  std::vector<double> result{0};
  for (const double root : roots()) result.insert(result.end(), {root, -root});
  return result;
}

Winograd::Matrix Winograd::of_filter() const {
  const std::vector<double> finite = finite_points();
  Matrix result;
  for (const double point : finite) {
    std::vector<double>& row = result.emplace_back(powers(point, kTaps));
    for (const double other : finite) {
      for (double& element : row) element /= other == point ? 1 : point - other;
    }
  }
  result.push_back({0, 0, 1});
  return result;
}

/// A tap is the first pixel of a patch whose input is 1 under that tap alone. Infinity has no part in that pixel.
Winograd::Matrix Winograd::to_filter() const {
  Matrix result(kTaps, std::vector<double>(points()));
  for (int point = 0; point + 1 < points(); ++point) {
    const std::vector<double> of_input = vanishing_at(finite_points(), point);
    for (int tap = 0; tap < kTaps; ++tap) result[tap][point] = of_input[tap];
  }
  return result;
}

Value for_both_axes(Builder& builder, const Winograd::Matrix& one_axis, DType dtype) {
  const int64_t rows = std::ssize(one_axis);
  const int64_t columns = std::ssize(one_axis[0]);
  const Value index = iota(builder, rows * columns);
  Value matrix = cast(constant_like(index, int64_t{0}), DType::kF64);
  int64_t place = 0;
  for (const std::vector<double>& row : one_axis) {
    for (const double element : row) matrix = select(equal(index, place++), element, matrix);
  }
  matrix = stored(matrix);
  const Value both = reshape(matrix, {rows, 1, columns, 1}) * reshape(matrix, {1, rows, 1, columns});
  return reshape(cast(both, dtype), {rows * rows, columns * columns});
}

}  // namespace fusee::cpu
