// Quantisation to 8 bits, and exact products of such codes, for any importer. passes/quantization.cpp finds the forms
// that quantize() and dequantize() build.
#pragma once

#include "graph/value.h"

namespace fusee::ops {

/// Integer codes, which stand for their differences from a zero point.
struct Codes {
  Value values;
  Value zero;  ///< Of any integer dtype, and broadcasts against the values. Empty for 0.
};

/// The differences, in i32.
Value centred(const Codes& codes);
/// The differences times the scale, in the scale's dtype.
Value dequantize(const Codes& codes, Value scale);
/// The code of x, which is divided by its scale already: it is rounded, and has the zero point added. Codes are held to
/// [low, high], and NaN gives `low`.
Value quantize(Value x, Value zero, DType dtype, int64_t low, int64_t high);
/// The same for the whole range of the zero point's dtype.
Value quantize(Value x, Value zero);

/// The numbers `base + offset`.
struct Offset {
  Value base;
  int64_t offset = 0;
};
/// Takes apart an i32 to which a constant was added. Any other value has the offset 0.
Offset without_offset(Value x);
/// An i32 plus a constant, in one addition at most.
Value with_offset(Value x, int64_t offset);
/// For 8-bit codes that quantize() has made of f32 values: the same numbers, with a base in f32. Else an empty base.
Offset codes_as_floats(Value codes);
/// An i8 tensor plus 128, as u8.
Value as_unsigned(Value x);

/// The product of the differences, in i32. `a` is [batch..., M, K], and `b` is [batch..., K, N] or one matrix. Both
/// have 8 bits.
Value integer_matmul(const Codes& a, const Codes& b);
/// As an op::Conv of the differences, which have 8 bits, in i32. x has one zero point, and w one for each filter at
/// most.
Value integer_convolution(const Codes& x, const Codes& w, const op::Conv& conv);

}  // namespace fusee::ops
