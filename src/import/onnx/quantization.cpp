// Quantisation, products of quantised tensors, and the packing of narrow codes into words.
#include "ops/quantization.h"

#include <bit>

#include "import/onnx/table.h"
#include "shape/integer.h"

namespace fusee::onnx {
namespace {

using namespace ops;

/// Shapes a scale or a zero point so that it broadcasts against x. It may be per tensor, per axis or per block.
Value broadcastable(const Call& c, Value parameter, Value x) {
  const int64_t block = c.list("block_size", 1, 0)[0];
  if (parameter.type().numel() == 1) return scalar(parameter);
  const int axis = axis_of(c.integer("axis", 1), x.rank());
  if (block <= 0) return along(parameter, axis, x.rank());
  require(parameter.rank() == x.rank(), "a blocked scale must have its tensor's rank");
  return slice(repeat_each(parameter, axis, block), axis, 0, x.size(axis));
}

Value rounded(Value x) { return elementwise(ScalarOp::kRound, {x}); }

Value requantized(Value x, Value zero) {
  require(is_integer(zero.dtype()) && size_of(zero.dtype()) <= 2, "it cannot give {}", to_string(zero.dtype()));
  return saturated(rounded(x) + cast(zero, x.dtype()), zero.dtype());
}

Value quantize(const Call& c) {
  const int64_t wanted = c.integer("output_dtype", 0);
  const int64_t precision = c.integer("precision", 0);
  const DType dtype = precision != 0 ? dtype_of(precision) : c[1].dtype();
  const Value zero = c.has(2) ? broadcastable(c, c[2], c[0]) : c.number(wanted != 0 ? dtype_of(wanted) : DType::kU8, 0);
  return requantized(widen(cast(c[0], dtype) / cast(broadcastable(c, c[1], c[0]), dtype)), zero);
}

Value centred(Value x, Value zero) {
  return zero ? cast(x, DType::kI32) - cast(zero, DType::kI32) : cast(x, DType::kI32);
}

void check_bytes(Value x, Value zero) {
  for (const Value& each : {x, zero}) {
    if (each && (!is_integer(each.dtype()) || size_of(each.dtype()) != 1))
      fail("it takes 8-bit integers, not {}", to_string(each.dtype()));
  }
}

Value centred_bytes(Value x, Value zero) {
  check_bytes(x, zero);
  return centred(x, zero);
}

/// 8-bit codes and their zero point. The zero point is an i32, or empty for 0.
struct QuantizedBytes {
  Value codes;
  Value zero;
};

/// Converts between u8 and i8 codes, and shifts the zero point so that they stand for the same numbers.
QuantizedBytes recoded(const Call& c, Value x, Value zero, DType dtype) {
  check_bytes(x, zero);
  if (zero) zero = cast(zero, DType::kI32);
  if (x.dtype() == dtype) return {x, zero};
  const Value shift = c.number(DType::kI32, is_unsigned(dtype) ? 128 : -128);
  return {cast(cast(x, DType::kI32) + shift, dtype), zero ? zero + shift : shift};
}

/// Computes (a - a.zero) @ (b - b.zero) for one matrix b. The product is expanded, so that the matmul reads raw bytes.
Value byte_matmul(const Call& c, const QuantizedBytes& a, const QuantizedBytes& b) {
  Value sums =
      multiply_matrices(c, a.codes, b.codes, [](Value x, Value y) { return x.builder().add(op::MatMul{}, {x, y}); });
  if (a.zero) sums = sums - a.zero * sum(cast(b.codes, DType::kI32), {0});
  return b.zero ? sums - b.zero * sum(centred(a.codes, a.zero), {a.codes.rank() - 1}) : sums;
}

Value dequantize_linear(const Call& c) {
  const int64_t wanted = c.integer("output_dtype", 0);
  const DType dtype = wanted != 0 ? dtype_of(wanted) : c[1].dtype();
  if (const Value matrix = dequantized_matrix(c)) return round_if_stored(matrix, dtype);
  const Value scale = widen(broadcastable(c, c[1], c[0]));
  const Value whole = centred(c[0], c.has(2) ? broadcastable(c, c[2], c[0]) : Value());
  return cast(cast(whole, scale.dtype()) * scale, dtype);
}

/// Makes a column of a left operand's scale or zero point, if it has one value for each row.
Value per_row(Value parameter) {
  return parameter && parameter.rank() == 1 && parameter.size(0) != 1 ? unsqueeze(parameter, 1) : parameter;
}

Value integer_convolution(const Call& c, Value x, Value x_zero, Value w, Value w_zero, Value bias) {
  const Value sums =
      convolve_centred(c, centred_bytes(x, scalar(x_zero)), centred_bytes(w, along(w_zero, 0, w.rank())));
  return bias ? sums + along(cast(bias, DType::kI32), 1, sums.rank()) : sums;
}

/// How Pack and Unpack lay out codes: each group of `count` codes is the digits of one number of `width` bits.
struct Packing {
  explicit Packing(const Call& c) {
    const int64_t bits = c.integer("bits", 0);
    require(bits >= 0 && bits <= 8, "a code cannot have {} bits", bits);
    radix = bits > 0 ? 1 << bits : c.integer("radix");
    count = bits > 0 ? 1 : c.integer("group_size");
    require(radix >= 2 && radix <= 256 && count >= 1, "the radix or the group's size is out of range");
    int64_t values = 1;
    for (int64_t i = 0; i < count; ++i) values = checked_mul(values, radix);
    width = std::bit_width<uint64_t>(values - 1);
  }

  int64_t radix;
  int64_t count;
  int64_t width;
};

Value place_values(const Call& c, int64_t radix, int64_t count) {
  int64_t value = 1;
  return c.table(DType::kI64, {count}, [&](int64_t i) { return i == 0 ? 1 : value *= radix; });
}

/// Combines each group of `count` digits along the last axis, lowest first, into one number. The last group is padded
/// with zeros.
Value from_digits(const Call& c, Value digits, int64_t radix, int64_t count) {
  const int last = digits.rank() - 1;
  const Dim numbers = ceil_div(digits.size(last), count);
  const Value groups = split_axis(padded_to(digits, last, numbers * count, c.size(0)), last, numbers, count);
  return squeeze(sum(groups * place_values(c, radix, count), {last + 1}), {last + 1});
}

Value to_digits(const Call& c, Value numbers, int64_t radix, int64_t count) {
  const Value quotients = unsqueeze(numbers, numbers.rank()) / place_values(c, radix, count);
  return merge_axes(elementwise(ScalarOp::kRem, quotients, radix), numbers.rank() - 1);
}

Value pack(const Call& c) {
  const Packing packing(c);
  const int axis = axis_of(c.integer("axis", -1), c[0].rank());
  const int last = c[0].rank() - 1;
  const DType word = dtype_of(c.integer("output_type", 2));
  require(word == DType::kU8 || word == DType::kU32, "it cannot give {}", to_string(word));
  const Value groups = from_digits(c, cast(move_axes(c[0], axis, last), DType::kI64), packing.radix, packing.count);
  return move_axes(cast(from_digits(c, to_digits(c, groups, 2, packing.width), 2, int64_t{8} * size_of(word)), word),
                   last, axis);
}

Value unpack(const Call& c) {
  const Packing packing(c);
  const int axis = axis_of(c.integer("axis", -1), c[0].rank());
  const int last = c[0].rank() - 1;
  require(c[0].dtype() == DType::kU8 || c[0].dtype() == DType::kU32, "it cannot take {}", to_string(c[0].dtype()));
  const Value bits =
      to_digits(c, cast(move_axes(c[0], axis, last), DType::kI64), 2, int64_t{8} * size_of(c[0].dtype()));
  const Value codes = to_digits(c, from_digits(c, bits, 2, packing.width), packing.radix, packing.count);
  const Dim count = c.dims(1).at(0);
  require(c.at_most(count, codes.size(last)), "the words hold fewer codes than the count");
  return move_axes(cast(slice(codes, last, 0, count), DType::kU8), last, axis);
}

}  // namespace

Value saturated(Value estimate, Value exact) {
  const auto end = [&](ReduceKind kind) {
    return constant(exact.builder(), exact.dtype(), identity(kind, exact.dtype()));
  };
  const Value low = end(ReduceKind::kMax);
  const Value high = end(ReduceKind::kMin);
  return select(estimate >= cast(high, estimate.dtype()), high,
                select(estimate <= cast(low, estimate.dtype()), low, exact));
}

Value saturated(Value x, DType dtype) {
  const auto end = [&](ReduceKind kind) { return constant(x.builder(), x.dtype(), identity(kind, dtype)); };
  const Value raised = select(x > end(ReduceKind::kMax), x, end(ReduceKind::kMax));
  // A float may not hold the upper end of a longer integer.
  if (size_of(dtype) > 2) return saturated(raised, cast(raised, dtype));
  // A float would go to u8 by way of i64, which few CPUs do in vectors.
  return cast(cast(select(raised < end(ReduceKind::kMin), raised, end(ReduceKind::kMin)), DType::kI32), dtype);
}

Value integer_matmul(const Call& c, Value a, Value b, Value a_zero, Value b_zero) {
  a_zero = per_row(a_zero);
  const bool whole_steps = a.rank() >= 2 && b.rank() == 2 && mod(b.size(0), op::step_elements(DType::kI8)) == 0;
  const bool same_along_depth =
      (!a_zero || a_zero.rank() == 0 || a_zero.size(-1) == 1) && (!b_zero || b_zero.rank() < 2);
  if (whole_steps && same_along_depth)
    return byte_matmul(c, recoded(c, a, a_zero, DType::kU8), recoded(c, b, b_zero, DType::kI8));
  return multiply_matrices(c, centred_bytes(a, a_zero), centred_bytes(b, b_zero), short_matmul);
}

Results dynamic_quantize(Value x) {
  const Axes all = axis_range(0, x.rank());
  const Value low = minimum(scalar(amin(x, all)), 0);
  const Value high = maximum(scalar(amax(x, all)), 0);
  const Value scale = select(equal(high, low), 1, (high - low) / 255);
  const Value zero = saturated(rounded(0 - low / scale), DType::kU8);
  return {requantized(x / scale, zero), scale, zero};
}

Entries quantization_entries() {
  return {
      {"QuantizeLinear", kPlain, quantize},
      {"DequantizeLinear", kTakesCodes, dequantize_linear},
      {"DynamicQuantizeLinear", kPlain, [](Call& c) { return dynamic_quantize(c[0]); }},
      {"MatMulInteger", kPlain, [](Call& c) { return integer_matmul(c, c[0], c[1], c.optional(2), c.optional(3)); }},
      {"ConvInteger", kPlain,
       [](Call& c) { return integer_convolution(c, c[0], c.optional(2), c[1], c.optional(3), {}); }},
      {"QLinearMatMul", kWide,
       [](Call& c) {
         const Value sums = cast(integer_matmul(c, c[0], c[3], c[2], c[5]), DType::kF32);
         return requantized(sums * (per_row(c[1]) * c[4] / per_row(c[6])), per_row(c[7]));
       }},
      {"QLinearConv", kWide,
       [](Call& c) {
         const Value sums = cast(integer_convolution(c, c[0], c[2], c[3], c[5], c.optional(8)), DType::kF32);
         return requantized(sums * (scalar(c[1]) * along(c[4], 1, sums.rank()) / scalar(c[6])), scalar(c[7]));
       }},
      {"Pack", kPlain, pack},
      {"Unpack", kPlain, unpack},
  };
}

}  // namespace fusee::onnx
