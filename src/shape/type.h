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

/// A number that is not negative, and may differ on each call. The hint is a typical value, and affects only speed.
struct Symbol {
  /// What gives a symbol its value. The order is part of the .fusee format.
  enum class Kind : uint8_t {
    kGiven,       ///< The call, usually by the shape of an input.
    kFromData,    ///< A node of the graph, while it runs. A call's own value for it is ignored.
    kSeed,        ///< The model: the seed of its random numbers.
    kCallNumber,  ///< The model: the count of its calls, so that each gets other random numbers.
  };

  std::string name;
  int64_t hint = 1;
  Kind kind = Kind::kGiven;
  bool operator==(const Symbol&) const = default;
};

/// The largest value of a size from data.
inline constexpr int64_t kLargestSizeFromData = INT32_MAX;

/// Whether `dim` has a symbol that a call does not give, and so cannot be checked before the run.
bool is_from_data(const Dim& dim, std::span<const Symbol> symbols);
bool is_from_data(std::span<const Dim> dims, std::span<const Symbol> symbols);
/// `sizes`, followed by the hints of the next symbols, as far as those are not for a call to give.
std::vector<int64_t> with_own_symbols(std::span<const int64_t> sizes, std::span<const Symbol> symbols);

std::vector<std::string> names_of(std::span<const Symbol> symbols);
std::vector<int64_t> hints_of(std::span<const Symbol> symbols);

/// "[2, n]" and "f32[2, n]".
std::string to_string(const Shape& shape, std::span<const std::string> symbol_names = {});
std::string to_string(const Type& type, std::span<const std::string> symbol_names = {});

}  // namespace fusee
