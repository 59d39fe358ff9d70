// Reads and writes NumPy's .npy format.
#pragma once

#include <string>
#include <string_view>

#include "shape/tensor.h"

namespace fusee {

/// Takes versions 1 to 3, either axis order and either byte order. Anything else is an Error that names the cause.
Tensor decode_npy(std::string_view bytes);

/// Version 1, row-major and little-endian. NumPy has no bf16, so that is widened to f32.
std::string encode_npy(const Tensor& tensor);

/// `tensor`, with each element cast to `dtype`.
Tensor converted(const Tensor& tensor, DType dtype);

}  // namespace fusee
