// A simple owning tensor with concrete sizes.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "shape/dtype.h"

namespace fusee {

/// A dense, row-major array that owns its elements.
struct Tensor {
  DType dtype = DType::kF32;
  std::vector<int64_t> shape;
  std::vector<std::byte> bytes;

  static Tensor zeros(DType dtype, std::vector<int64_t> shape);
  int64_t numel() const { return std::ssize(bytes) / size_of(dtype); }

  template <class T>
  T* data() {
    return reinterpret_cast<T*>(bytes.data());
  }
  template <class T>
  const T* data() const {
    return reinterpret_cast<const T*>(bytes.data());
  }
};

}  // namespace fusee
