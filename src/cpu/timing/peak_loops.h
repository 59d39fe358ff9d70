// Loops that only one resource of the CPU limits. The host must run the ISA.
#pragma once

#include <cstddef>
#include <cstdint>

#include "support/options.h"

namespace fusee::cpu {

/// Multiplies and adds in registers, and returns the number of float32 operations.
double compute_at_peak(Isa isa, int64_t rounds);

inline constexpr int64_t kReadUnit = 256;

/// `start` is on a cache line, and `bytes` is a multiple of kReadUnit.
void read_at_peak(Isa isa, const std::byte* start, int64_t bytes);

}  // namespace fusee::cpu
