// The ops that PT2E quantisation writes around a network's float ops. PyTorch defines them in
// torch/ao/quantization/fx/_decomposed.py. They are built in the forms that passes/quantization.cpp runs in integers.
#include "import/aten/promotion.h"
#include "import/aten/sizes.h"
#include "import/aten/table.h"
#include "ops/integer_products.h"
#include "ops/math.h"
#include "ops/reductions.h"
#include "support/error.h"

namespace fusee::aten {
namespace {

using enum DType;

DType code_dtype(const Call& c) {
  const DType dtype = c.dtype("dtype", kBool);
  require(dtype == kI32 || (is_integer(dtype) && size_of(dtype) <= 2), "codes cannot be {}", to_string(dtype));
  return dtype;
}

Value float_input(const Call& c) {
  const Value x = ops::widen(c.tensor("input"));
  require(x.dtype() == kF32, "it cannot quantise {}", to_string(x.dtype()));
  return x;
}

Value code_input(const Call& c) {
  const Value codes = c.tensor("input");
  require(codes.dtype() == code_dtype(c), "its input is {}, not {}", to_string(codes.dtype()),
          to_string(code_dtype(c)));
  return codes;
}

/// A number, or a tensor of one element, with rank 0.
Value only_element(const Call& c, Key key, DType dtype) {
  if (!c.is<Value>(key)) return c.operand(key, dtype);
  require(c.tensor(key).type().numel() == 1, "a scale, a zero point or a limit does not have one element");
  return cast(reshape(c.tensor(key), {}), dtype);
}

/// A vector that broadcasts along the argument `axis` of the input.
Value for_each_channel(const Call& c, Key key) {
  const Value x = c.tensor("input");
  require(x.rank() > 0, "a tensor of rank 0 has no channels");
  return align(ops::along(as_vector(c.tensor(key)), c.axis("axis", x.rank()), x.rank()), x.shape());
}

/// The codes of x, which is divided by its scale already.
Value to_codes(const Call& c, Value x, Value zero) {
  const DType dtype = code_dtype(c);
  const int64_t least = std::get<int64_t>(identity(ReduceKind::kMax, dtype));
  const int64_t most = std::get<int64_t>(identity(ReduceKind::kMin, dtype));
  if (c.is<Value>("quant_min")) {
    return ops::clamp(ops::quantize(x, zero, dtype, least, most), only_element(c, "quant_min", dtype),
                      only_element(c, "quant_max", dtype));
  }
  const int64_t low = c.integer("quant_min");
  const int64_t high = c.integer("quant_max");
  require(least <= low && low <= high && high <= most, "{} cannot hold codes from {} to {}", to_string(dtype), low,
          high);
  return ops::quantize(x, zero, dtype, low, high);
}

Value quantize_tensor(const Call& c) {
  require(!c.equals("scale", 0), "the scale is 0");
  const Value inverse = c.is<double>("scale") ? constant(c.builder(), kF32, 1 / c.number("scale"))
                                              : cast(1.0 / only_element(c, "scale", kF64), kF32);
  return to_codes(c, float_input(c) * inverse, only_element(c, "zero_point", kF32));
}

Value quantize_channels(const Call& c) {
  const Value scales = for_each_channel(c, "scales");
  require(is_float(scales.dtype()), "the scales are {}", to_string(scales.dtype()));
  const DType dtype = promote(kF32, scales.dtype());
  return to_codes(c, cast(float_input(c), dtype) * cast(1.0 / scales, dtype), for_each_channel(c, "zero_points"));
}

Value dequantize_tensor(const Call& c) {
  const Value codes = code_input(c);
  const DType dtype = c.dtype("out_dtype", kF32);
  require(is_float(dtype), "it cannot give {}", to_string(dtype));
  const Value scale = only_element(c, "scale", compute_dtype(dtype));
  if (dtype == kF32 && c.equals("zero_point", 0)) return ops::dequantize({codes}, scale);
  const bool is_whole = c.is<Value>("zero_point") ? is_integer(c.tensor("zero_point").dtype()) : true;
  if (dtype == kF32 && codes.dtype() != kI32 && is_whole)
    return ops::dequantize({codes, only_element(c, "zero_point", kI32)}, scale);
  // Here the codes or their differences may round.
  return cast(ops::widen(cast(codes, dtype) - only_element(c, "zero_point", dtype)) * scale, dtype);
}

Value dequantize_channels(const Call& c) {
  Value codes = code_input(c);
  const Value scales = for_each_channel(c, "scales");
  const DType dtype = c.dtype("out_dtype", kF32);
  const bool is_plain = dtype == kF32 && (scales.dtype() == kF32 || scales.dtype() == kF64);
  if (c.has("zero_points")) {
    const Value zero = for_each_channel(c, "zero_points");
    const DType common = promote(codes.dtype(), zero.dtype());
    if (is_plain && size_of(codes.dtype()) <= 2 && (common == kI32 || common == kI64))
      return ops::dequantize({codes, zero}, cast(scales, kF32));
    codes = cast(codes, common) - cast(zero, common);  // In a narrow dtype this wraps, as it does in eager.
  }
  if (is_plain && is_integer(codes.dtype()) && size_of(codes.dtype()) <= 2)
    return ops::dequantize({codes}, cast(scales, kF32));
  const DType common = promote(codes.dtype(), scales.dtype());
  return cast(cast(codes, common) * cast(scales, common), dtype);
}

/// The scale and the zero point whose codes cover all of the input, and 0.
template <bool kSymmetric>
Values choose_parameters(const Call& c) {
  const DType dtype = c.tensor("input").dtype();
  const Value x = as_vector(float_input(c));
  const int64_t low = c.integer("quant_min");
  const int64_t high = c.integer("quant_max");
  require(low <= 0 && high >= 0 && low < high, "the codes from {} to {} are no range around 0", low, high);
  require(x.size(0) != 0, "the input is empty");
  const Value least = minimum(ops::amin(x, {0}), 0);
  const Value most = maximum(ops::amax(x, {0}), 0);
  const auto rounded = [&](Value y) { return ops::widen(cast(y, dtype)); };
  const double steps = static_cast<double>(high) - static_cast<double>(low);
  const Value step = kSymmetric ? maximum(-least, most) / (steps / 2) : rounded(most - least) / steps;
  const Value scale = maximum(rounded(step), c.number("eps"));
  if (kSymmetric)
    return {cast(scale, kF64), broadcast_to(constant(c.builder(), kI64, code_dtype(c) == kU8 ? 128 : 0), {1})};
  const Value zero = low - cast(elementwise(ScalarOp::kRound, {least / scale}), kI64);
  return {cast(scale, kF64), minimum(maximum(zero, low), high)};
}

constexpr Entry kEntries[] = {
    {"quantized_decomposed.quantize_per_tensor.default, quantized_decomposed.quantize_per_tensor.tensor, "
     "quantized_decomposed.quantize_per_tensor.tensor2",
     "input, scale, zero_point, quant_min, quant_max, dtype", quantize_tensor},
    {"quantized_decomposed.dequantize_per_tensor.default, quantized_decomposed.dequantize_per_tensor.tensor, "
     "quantized_decomposed.dequantize_per_tensor.tensor2",
     "input, scale, zero_point, quant_min, quant_max, dtype, out_dtype=None", dequantize_tensor},
    {"quantized_decomposed.quantize_per_channel.default",
     "input, scales, zero_points, axis, quant_min, quant_max, dtype", quantize_channels},
    {"quantized_decomposed.dequantize_per_channel.default",
     "input, scales, zero_points, axis, quant_min, quant_max, dtype, out_dtype=None", dequantize_channels},
    {"quantized_decomposed.choose_qparams.tensor", "input, quant_min, quant_max, eps, dtype", choose_parameters<false>},
    {"quantized_decomposed.choose_qparams_symmetric.tensor", "input, quant_min, quant_max, eps, dtype",
     choose_parameters<true>},
};

}  // namespace

std::span<const Entry> static_quantization_entries() { return kEntries; }

}  // namespace fusee::aten
