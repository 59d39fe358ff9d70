// Symbolic shapes and tensor types, and conversion between indices and row-major positions.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "shape/dim.h"
#include "shape/dtype.h"

namespace fusee {

using Shape = std::vector<Dim>;

Dim numel(std::span<const Dim> shape);
/// Row-major strides, in elements.
std::vector<Dim> dense_strides(const Shape& shape);
std::vector<int64_t> evaluate(const Shape& shape, std::span<const int64_t> sizes);

/// The row-major position of `index` in `shape`, and back. unflatten's results carry Dim::within promises.
Dim flatten(std::span<const Dim> index, std::span<const Dim> shape);
std::vector<Dim> unflatten(const Dim& position, std::span<const Dim> shape);

/// Every tensor is dense and row-major; other layouts are views.
struct Type {
  DType dtype = DType::kF32;
  Shape shape;

  int rank() const { return static_cast<int>(shape.size()); }
  Dim numel() const { return fusee::numel(shape); }
  Dim bytes() const { return numel() * size_of(dtype); }
  bool operator==(const Type&) const = default;
};

/// A size that each call gives. The hint is a typical value, and affects only speed.
struct Symbol {
  std::string name;
  int64_t hint = 1;
  bool operator==(const Symbol&) const = default;
};

std::vector<std::string> names_of(std::span<const Symbol> symbols);
std::vector<int64_t> hints_of(std::span<const Symbol> symbols);

/// "[2, n]" and "f32[2, n]".
std::string to_string(const Shape& shape, std::span<const std::string> symbol_names = {});
std::string to_string(const Type& type, std::span<const std::string> symbol_names = {});

}  // namespace fusee
