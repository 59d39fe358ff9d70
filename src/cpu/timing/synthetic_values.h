// Values for the buffers of a kernel that is timed outside its model.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "shape/dtype.h"

namespace fusee::cpu {

/// Integers are in [least, least + count).
struct IntegerRange {
  int64_t least = 0;
  int64_t count = 1;
};

/// Fills `buffer` with pseudo-random values that depend only on the arguments. Floats are in [0.25, 0.75), which suits
/// roots, logarithms and divisors.
void fill(std::span<std::byte> buffer, DType dtype, IntegerRange integers, uint64_t seed);

/// Whether the elements have the same bits, except that any NaN equals any other.
bool same_bits(std::span<const std::byte> a, std::span<const std::byte> b, DType dtype);

}  // namespace fusee::cpu
