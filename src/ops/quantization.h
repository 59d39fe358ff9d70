// Weights that are quantised in blocks, for any importer. They become op::Dequantize nodes, and so stay narrow.
#pragma once

#include "graph/value.h"

namespace fusee::ops {

/// Splits each byte along the last axis into its unsigned codes of 2, 4 or 8 bits, the low ones first.
Value unpack_codes(Value bytes, int bits);

/// Integer codes, one in each element, with what turns them into numbers: (code - zero point) * scale.
struct BlockQuantized {
  Value codes;  ///< [N, K] of u8 or i8, whose values fit `bits` bits.
  int bits = 8;
  int64_t block = 0;  ///< The elements of a row that share a scale. The last block may be short.
  Value scales;       ///< [N, blocks] of f32 or a half type.
  Value zero_points;  ///< Like `scales`, in the dtype of the codes or in f32. Empty for zeros.
};

/// The matrix as f32[N, K]. K is a constant.
Value dequantize(const BlockQuantized& weights);

/// x in `dtype`, by a rounding that passes may skip. So a product can read the codes of weights of a half type.
Value round_if_stored(Value x, DType dtype);

/// What op::MatMul::left_block makes of a left side.
Value round_to_bytes(Value x, int64_t block);

}  // namespace fusee::ops
