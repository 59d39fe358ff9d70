#include "ops/quantization.h"

#include <limits>

#include "ops/indexing.h"
#include "ops/math.h"
#include "shape/integer.h"

namespace fusee::ops {
namespace {

/// The reverse of unpack_codes(), for a matrix.
Value pack_codes(Value codes, int bits) {
  const int per_byte = 8 / bits;
  const Dim count = floor_div(codes.size(1), per_byte);
  Value bytes = slice(codes, 1, 0, count, per_byte);
  for (int i = 1; i < per_byte; ++i)
    bytes = bytes | elementwise(ScalarOp::kShl, slice(codes, 1, i, count, per_byte), i * bits);
  return bytes;
}

}  // namespace

Value unpack_codes(Value bytes, int bits) {
  if (bits == 8) return bytes;
  const Value shifts = cast(iota(bytes.builder(), 8 / bits, 0, bits), DType::kU8);
  return merge_axes(elementwise(ScalarOp::kShr, unsqueeze(bytes, bytes.rank()), shifts) & ((1 << bits) - 1),
                    bytes.rank() - 1);
}

Value dequantize(const BlockQuantized& weights) {
  constexpr int64_t kRowUnit = 32;  // A row with one scale is padded to this, so that its block suits any kernel.
  const int64_t depth = weights.codes.size(1).constant();
  const int64_t block = weights.block >= depth ? round_up_to(std::max<int64_t>(depth, 1), kRowUnit) : weights.block;
  const int bits = block % (8 / weights.bits) == 0 ? weights.bits : 8;
  // The node's codes are unsigned, and its own zero point is their middle.
  const bool is_signed = !is_unsigned(weights.codes.dtype());
  const auto shifted = [&](Value x) {
    if (is_float(x.dtype())) return is_signed ? x + (1 << (bits - 1)) : x;
    return is_signed ? cast(x, DType::kU8) + (1 << (bits - 1)) : x;
  };
  const Value codes = pad_with_zeros(shifted(weights.codes), 1, 0, weights.scales.size(1) * block - depth);
  std::vector operands{pack_codes(codes, bits), weights.scales};
  if (weights.zero_points) {
    operands.push_back(shifted(weights.zero_points));
  } else if (!is_signed) {
    operands.push_back(broadcast_to(constant(codes.builder(), DType::kU8, int64_t{0}), weights.scales.shape()));
  }
  return slice(codes.builder().add(op::Dequantize{bits, block}, operands), 1, 0, depth);
}

Value round_if_stored(Value x, DType dtype) {
  if (!is_half(dtype)) return cast(x, dtype);
  return x.builder().add(op::Elementwise{.op = ScalarOp::kCast, .to = dtype, .skippable = true}, {x});
}

Value round_to_bytes(Value x, int64_t block) {
  const Value blocks = split_axis(x, x.rank() - 1, floor_div(x.size(-1), block), block);
  const Value largest = reduce(ReduceKind::kMax, abs(blocks), {x.rank()});
  const Value inverse = 127.0 / largest;
  const Value steps = blocks * select(inverse < std::numeric_limits<double>::infinity(), inverse, 0.0);
  return reshape(elementwise(ScalarOp::kRound, {steps}) * (largest / 127.0), x.shape());
}

}  // namespace fusee::ops
