// Weights that are quantised by blocks or channels, which stay narrow: MatMulNBits, GatherBlockQuantized, and
// DequantizeLinear of a matrix.
#include <cstring>

#include "import/onnx/table.h"
#include "ops/quantization.h"
#include "shape/integer.h"

namespace fusee::onnx {
namespace {

using namespace ops;

/// Scales in a half type, if that holds them exactly. It usually does for a model that was quantised from one, and it
/// saves a tenth of what a product of 4-bit weights reads.
Value narrowest(const Call& c, Value scales) {
  require(is_float(scales.dtype()) && scales.dtype() != DType::kF64, "its scales are {}", to_string(scales.dtype()));
  const std::string_view bytes = c.translation().draft().bytes_of(scales);
  if (scales.dtype() != DType::kF32 || bytes.empty()) return scales;
  constexpr uint32_t kLeastF16 = 0x38800000;
  constexpr uint32_t kPastF16 = 0x47800000;
  uint32_t all_bits = 0;
  bool outside_f16 = false;
  for (size_t at = 0; at < bytes.size(); at += sizeof(float)) {
    uint32_t bits = 0;
    std::memcpy(&bits, bytes.data() + at, sizeof bits);
    const uint32_t magnitude = bits & INT32_MAX;
    all_bits |= bits;
    outside_f16 |= magnitude != 0 && (magnitude < kLeastF16 || magnitude >= kPastF16);
  }
  if ((all_bits & 0xffff) == 0) return cast(scales, DType::kBF16);
  return (all_bits & 0x1fff) == 0 && !outside_f16 ? cast(scales, DType::kF16) : scales;
}

Value as_matrix(const Call& c, Value x, const Dim& rows, const Dim& columns) {
  require(c.same(x.type().numel(), rows * columns), "{} does not hold {} rows of {}", to_string(x.type()),
          to_string(rows), to_string(columns));
  return reshape(x, {rows, columns});
}

/// f32[rows, blocks * block] from rows of bytes, as ONNX Runtime's ops hold codes. The zero points may be empty, or
/// floats, or else are packed as the codes are.
Value from_bytes(const Call& c, const op::Dequantize& encoding, Value codes, const Dim& blocks, Value scales,
                 Value zero_points) {
  const int per_byte = 8 / encoding.bits;
  require<Unsupported>(encoding.block % per_byte == 0, "Fusee does not support a block_size that splits a byte");
  require(codes.dtype() == DType::kU8, "its weights are {}, not u8", to_string(codes.dtype()));
  const Dim& rows = codes.size(0);
  std::vector operands{pad_with_zeros(codes, 1, 0, blocks * (encoding.block / per_byte) - codes.size(1)),
                       as_matrix(c, narrowest(c, scales), rows, blocks)};
  if (zero_points && is_float(zero_points.dtype())) {
    operands.push_back(as_matrix(c, cast(zero_points, DType::kF32), rows, blocks));
  } else if (zero_points) {
    require(zero_points.dtype() == DType::kU8, "its zero points are {}, not u8", to_string(zero_points.dtype()));
    const Value bytes = as_matrix(c, zero_points, rows, ceil_div(blocks, per_byte));
    operands.push_back(slice(unpack_codes(bytes, encoding.bits), 1, 0, blocks));
  }
  return c.builder().add(encoding, operands);
}

int bits_of(const Call& c) {
  const int64_t bits = c.integer("bits", 4);
  require<Unsupported>(bits == 2 || bits == 4 || bits == 8, "Fusee does not support bits={}", bits);
  return static_cast<int>(bits);
}

Value multiply_quantized(const Call& c) {
  constexpr int64_t kInt8Accuracy = 4;
  const int bits = bits_of(c);
  const int64_t depth = c.list("K", 1, 0)[0];
  const int64_t columns = c.list("N", 1, 0)[0];
  const int64_t block = c.list("block_size", 1, 0)[0];
  require<Unsupported>(depth >= 1 && columns >= 1 && block >= 1, "K, N and block_size must be positive");
  require<Unsupported>(!c.has(4), "Fusee does not support its input 4");

  const int64_t blocks = ceil_quotient(depth, block);
  const Value codes = as_matrix(c, c[1], columns, ceil_div(Dim(blocks) * block * bits, 8));
  const Value weights = from_bytes(c, {bits, block}, codes, blocks, c[2], c.optional(3));
  const Value x = widen(c.with_size(c.ranked(0, 1, kMaxRank), c[0].rank() - 1, depth));
  Shape shape(x.shape().begin(), x.shape().end() - 1);
  const Value rows = pad_with_zeros(reshape(x, {numel(shape), depth}), 1, 0, weights.size(1) - depth);
  // The level is the lowest precision that is allowed. Those between f32 and int8 would gain nothing.
  const op::MatMul matmul{.left_block = c.integer("accuracy_level", 0) == kInt8Accuracy ? block : 0};
  shape.emplace_back(columns);
  const Value product = reshape(c.builder().add(matmul, {rows, transpose(weights, 0, 1)}), shape);
  return round_if_stored(c.has(5) ? product + widen(c.ranked(5, 1, 1)) : product, c[0].dtype());
}

Value gather_quantized(const Call& c) {
  const int rank = c.ranked(0, 1, kMaxRank).rank();
  const int axis = axis_of(c.integer("quantize_axis", 1), rank);
  const int64_t block = c.integer("block_size", 128);
  const int bits = bits_of(c);
  const int code_bits = c.item(0).code_bits;
  require(block >= 1, "block_size must be positive");
  require(code_bits != 0 || axis == rank - 1, "bytes must be quantised along their last axis");
  require(!c.has(3) || (c.item(3).code_bits == code_bits && c[3].dtype() == c[0].dtype()),
          "its zero points do not have the type of its data");

  // As a matrix whose rows run along the quantised axis.
  const auto last = [&](size_t input) { return move_axes(c.ranked(input, rank, rank), axis, rank - 1); };
  Shape shape = last(0).shape();
  const Dim rows = numel(std::span(shape).first(rank - 1));
  const Value codes = reshape(last(0), {rows, shape.back()});
  shape.back() = fix(shape.back()) * (code_bits == 0 ? 8 / bits : 1);
  const Dim blocks = ceil_div(shape.back(), block);
  Value table;
  if (code_bits == 0) {
    table = slice(from_bytes(c, {bits, block}, codes, blocks, last(2), c.optional(3)), 1, 0, shape.back());
  } else {
    const Value scales = move_axes(narrowest(c, c.ranked(2, rank, rank)), axis, rank - 1);
    table = dequantize({codes, code_bits, block, as_matrix(c, scales, rows, blocks),
                        c.has(3) ? as_matrix(c, last(3), rows, blocks) : Value()});
  }
  table = move_axes(reshape(table, shape), rank - 1, axis);
  const int picked = axis_of(c.integer("gather_axis", 0), rank);
  return round_if_stored(take(table, {picked}, std::array{c[1]}, picked, true), c[2].dtype());
}

}  // namespace

Value dequantized_matrix(const Call& c) {
  const Value x = c[0];
  const int code_bits = c.item(0).code_bits;
  const bool is_weight = code_bits != 0 || !c.translation().draft().bytes_of(x).empty();
  if (!is_weight || x.rank() != 2 || !is_integer(x.dtype()) || size_of(x.dtype()) != 1 || x.type().numel() == 0 ||
      c[1].type().numel() == 1 || !is_float(c[1].dtype()) || c[1].dtype() == DType::kF64 ||
      (c.has(2) && (c[2].dtype() != x.dtype() || c[2].shape() != c[1].shape() || c.item(2).code_bits != code_bits))) {
    return {};
  }
  const int axis = axis_of(c.integer("axis", 1), 2);
  const bool has_blocks = c.list("block_size", 1, 0)[0] > 0;
  // The node's scales go with runs of a row.
  const int along_row = has_blocks ? axis : 1 - axis;
  const int64_t block = has_blocks ? c.list("block_size", 1, 0)[0] : x.size(along_row).constant();
  Shape expected = x.shape();
  expected[along_row] = ceil_div(expected[along_row], block);
  if (c[1].shape() != (has_blocks ? expected : Shape{x.size(axis)})) return {};

  const auto by_rows = [&](Value y) { return along_row == 1 ? y : transpose(y, 0, 1); };
  return by_rows(
      dequantize({by_rows(x), code_bits == 0 ? 8 : code_bits, block, by_rows(reshape(narrowest(c, c[1]), expected)),
                  c.has(2) ? by_rows(reshape(c[2], expected)) : Value()}));
}

Entries block_quantization_entries() {
  return {
      {"com.microsoft.MatMulNBits", kPlain, multiply_quantized},
      {"com.microsoft.GatherBlockQuantized", kTakesCodes, gather_quantized},
  };
}

}  // namespace fusee::onnx
