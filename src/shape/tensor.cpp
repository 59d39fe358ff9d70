#include "shape/tensor.h"

#include "shape/integer.h"

namespace fusee {

Tensor Tensor::zeros(DType dtype, std::vector<int64_t> shape) {
  int64_t bytes = size_of(dtype);
  for (const int64_t size : shape) {
    require(size >= 0, "a tensor cannot have size {}", size);
    bytes = checked_mul(bytes, size);
  }
  return {dtype, std::move(shape), std::vector<std::byte>(bytes)};
}

}  // namespace fusee
