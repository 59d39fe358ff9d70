// Integer arithmetic for sizes: overflow checks, and division with a defined rounding.
#pragma once

#include <cstdint>

#include "support/error.h"

namespace fusee {

inline int64_t checked_add(int64_t a, int64_t b) {
  int64_t sum = 0;
  require(!__builtin_add_overflow(a, b, &sum), "a size overflows 64 bits: {} + {}", a, b);
  return sum;
}

inline int64_t checked_mul(int64_t a, int64_t b) {
  int64_t product = 0;
  require(!__builtin_mul_overflow(a, b, &product), "a size overflows 64 bits: {} * {}", a, b);
  return product;
}

/// a / b rounded down, or 0 if b is 0.
inline int64_t floor_quotient(int64_t a, int64_t b) {
  if (b == 0) return 0;
  if (b == -1) return checked_mul(a, -1);
  return a / b - (a % b != 0 && (a < 0) != (b < 0) ? 1 : 0);
}

/// a / b rounded up, for a >= 0 and b > 0.
constexpr int64_t ceil_quotient(int64_t a, int64_t b) { return a / b + (a % b != 0 ? 1 : 0); }

/// The least multiple of `unit` that is not below `count`, for count >= 0 and unit > 0.
constexpr int64_t round_up_to(int64_t count, int64_t unit) { return ceil_quotient(count, unit) * unit; }

}  // namespace fusee
