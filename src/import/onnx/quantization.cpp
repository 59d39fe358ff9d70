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
  if (parameter.type().numel() == 1) {
    c.attribute("axis");  // It means nothing for one value.
    return scalar(parameter);
  }
  const int axis = axis_of(c.integer("axis", 1), x.rank());
  if (block <= 0) return along(parameter, axis, x.rank());
  require(parameter.rank() == x.rank(), "a blocked scale must have its tensor's rank");
  return slice(repeat_each(parameter, axis, block), axis, 0, x.size(axis));
}

Value quantize_linear(const Call& c) {
  const int64_t wanted = c.integer("output_dtype", 0);
  const int64_t precision = c.integer("precision", 0);
  const DType dtype = precision != 0 ? dtype_of(precision) : c[1].dtype();
  const Value zero = c.has(2) ? broadcastable(c, c[2], c[0]) : c.number(wanted != 0 ? dtype_of(wanted) : DType::kU8, 0);
  return quantize(widen(cast(c[0], dtype) / cast(broadcastable(c, c[1], c[0]), dtype)), zero);
}

Value dequantize_linear(const Call& c) {
  const int64_t wanted = c.integer("output_dtype", 0);
  const DType dtype = wanted != 0 ? dtype_of(wanted) : c[1].dtype();
  if (const Value matrix = dequantized_matrix(c)) return round_if_stored(matrix, dtype);
  const Codes codes{c[0], c.has(2) ? broadcastable(c, c[2], c[0]) : Value()};
  return cast(dequantize(codes, widen(broadcastable(c, c[1], c[0]))), dtype);
}

/// Makes a column of a left operand's scale or zero point, if it has one value for each row.
Value per_row(Value parameter) {
  return parameter && parameter.rank() == 1 && parameter.size(0) != 1 ? unsqueeze(parameter, 1) : parameter;
}

Value quantized_convolution(const Call& c) {
  const int last = c.ranked(0, 3, kMaxRank).rank() - 1;
  const bool channels_last = c.flag("channels_last");
  Value sums = convolve_codes(c, {channels_last ? move_axes(c[0], last, 1) : c[0], c[2]}, {c[3], c[5]});
  if (c.has(8)) sums = sums + along(cast(c[8], DType::kI32), 1, sums.rank());
  const Value scale = scalar(c[1]) * along(c[4], 1, sums.rank()) / scalar(c[6]);
  const Value y = quantize(cast(sums, DType::kF32) * scale, scalar(c[7]));
  return channels_last ? move_axes(y, 1, last) : y;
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
  c.require_at_most(count, codes.size(last), "the words hold fewer codes than the count");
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

Value multiply_codes(const Call& c, Value a, Value b, Value a_zero, Value b_zero) {
  return multiply_matrices(c, a, b, [&](Value left, Value right) {
    return integer_matmul({left, per_row(a_zero)}, {b.rank() == 2 ? b : right, b_zero});
  });
}

Results dynamic_quantize(Value x) {
  const Axes all = axis_range(0, x.rank());
  const Value low = minimum(scalar(amin(x, all)), 0);
  const Value high = maximum(scalar(amax(x, all)), 0);
  const Value scale = select(equal(high, low), 1, (high - low) / 255);
  const Value zero = saturated(elementwise(ScalarOp::kRound, {0 - low / scale}), DType::kU8);
  return {quantize(x / scale, zero), scale, zero};
}

Entries quantization_entries() {
  return {
      {"QuantizeLinear", kPlain, quantize_linear},
      {"DequantizeLinear", kTakesCodes, dequantize_linear},
      {"com.microsoft.QuantizeLinear", kPlain, quantize_linear},
      {"com.microsoft.DequantizeLinear", kTakesCodes, dequantize_linear},
      {"DynamicQuantizeLinear", kPlain, [](Call& c) { return dynamic_quantize(c[0]); }},
      {"MatMulInteger", kPlain, [](Call& c) { return multiply_codes(c, c[0], c[1], c.optional(2), c.optional(3)); }},
      {"ConvInteger", kPlain, [](Call& c) { return convolve_codes(c, {c[0], c.optional(2)}, {c[1], c.optional(3)}); }},
      {"QLinearMatMul", kWide,
       [](Call& c) {
         const Value sums = cast(multiply_codes(c, c[0], c[3], c[2], c[5]), DType::kF32);
         return quantize(sums * (per_row(c[1]) * c[4] / per_row(c[6])), per_row(c[7]));
       }},
      {"QLinearConv", kWide, quantized_convolution},
      {"com.microsoft.QLinearConv", kWide, quantized_convolution},
      {"Pack", kPlain, pack},
      {"Unpack", kPlain, unpack},
  };
}

}  // namespace fusee::onnx
