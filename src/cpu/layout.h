// The CPU's units of memory, on which its passes and its kernels must agree. They are the same for every ISA.
#pragma once

#include <cstdint>

#include "shape/dtype.h"

namespace fusee::cpu {

inline constexpr int64_t kLineBytes = 64;

/// Packed weights lie in panels of columns, one cache line wide, with zeros past the last column:
/// a [K, N] matrix is stored as [ceil(N / width), K, width].
constexpr int panel_width(DType dtype) { return kLineBytes / size_of(dtype); }

/// A matmul or convolution adds its products one after another, which loses accuracy beyond about kLongestSum of them.
/// A longer sum goes in pieces of kSumPiece.
inline constexpr int64_t kLongestSum = 16384;
inline constexpr int64_t kSumPiece = 4096;

}  // namespace fusee::cpu
