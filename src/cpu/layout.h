// The CPU's units of memory, on which its passes and its kernels must agree. They are the same for every ISA.
#pragma once

#include <cstdint>

#include "shape/dtype.h"

namespace fusee::cpu {

inline constexpr int64_t kLineBytes = 64;

/// Packed weights lie in panels of columns, one cache line wide, with zeros past the last column:
/// a [K, N] matrix is stored as [ceil(N / width), K, width].
constexpr int panel_width(DType dtype) { return kLineBytes / size_of(dtype); }

/// The rows in a panel of quantised weights. A word of codes from each fills a cache line, and so do their f32 sums.
inline constexpr int kQuantizedPanel = panel_width(DType::kF32);
/// The kernel of a quantised product takes blocks whose size is a multiple of this.
inline constexpr int64_t kQuantizedBlockUnit = 16;
/// The longest run of products that it sums as integers. The sum is exact in f32.
inline constexpr int64_t kLongestCodeSum = 256;

/// A matmul or convolution adds its products one after another, which loses accuracy beyond about kLongestSum of them.
/// A longer sum goes in pieces of kSumPiece.
inline constexpr int64_t kLongestSum = 16384;
inline constexpr int64_t kSumPiece = 4096;

}  // namespace fusee::cpu
