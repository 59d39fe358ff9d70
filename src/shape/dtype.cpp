#include "shape/dtype.h"

namespace fusee {

std::string_view to_string(DType dtype) {
  static constexpr std::array kNames = {"bool", "u8",  "u16", "u32",  "u64", "i8", "i16",
                                        "i32",  "i64", "f16", "bf16", "f32", "f64"};
  return kNames[static_cast<int>(dtype)];
}

std::optional<DType> parse_dtype(std::string_view name) {
  for (const DType dtype : kDTypes) {
    if (to_string(dtype) == name) return dtype;
  }
  return std::nullopt;
}

}  // namespace fusee
