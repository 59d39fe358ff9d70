// The element types of tensors.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string_view>

namespace fusee {

/// A bool takes one byte and holds 0 or 1.
enum class DType : uint8_t { kBool, kU8, kU16, kU32, kU64, kI8, kI16, kI32, kI64, kF16, kBF16, kF32, kF64 };

inline constexpr std::array kDTypes = {DType::kBool, DType::kU8,  DType::kU16, DType::kU32, DType::kU64,
                                       DType::kI8,   DType::kI16, DType::kI32, DType::kI64, DType::kF16,
                                       DType::kBF16, DType::kF32, DType::kF64};

constexpr bool is_float(DType dtype) { return dtype >= DType::kF16; }
constexpr bool is_half(DType dtype) { return dtype == DType::kF16 || dtype == DType::kBF16; }
constexpr bool is_integer(DType dtype) { return dtype != DType::kBool && !is_float(dtype); }
constexpr bool is_unsigned(DType dtype) { return dtype <= DType::kU64; }

/// Bytes in one element.
constexpr int size_of(DType dtype) {
  constexpr std::array kSizes = {1, 1, 2, 4, 8, 1, 2, 4, 8, 2, 2, 4, 8};
  return kSizes[static_cast<int>(dtype)];
}

/// The name in the text form: "bool", "u8", "i64", "bf16", "f32".
std::string_view to_string(DType dtype);
std::optional<DType> parse_dtype(std::string_view name);

}  // namespace fusee
