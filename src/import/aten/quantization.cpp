// Quantised models: torchao's affine ops, and products of bytes. Scales and codes round at each step where torchao's
// do.
#include "import/aten/quantization.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "import/aten/promotion.h"
#include "import/aten/sizes.h"
#include "import/aten/table.h"
#include "ops/contractions.h"
#include "ops/math.h"
#include "ops/quantization.h"
#include "support/error.h"

namespace fusee::aten {
namespace {

using enum DType;

bool is_byte(DType dtype) { return dtype == kI8 || dtype == kU8; }

bool is_frozen_weight(Value x) {
  while (x.node().is<op::View>()) x = x.operand(0);
  const auto* parameter = x.node().as<op::Parameter>();
  return parameter != nullptr && parameter->frozen;
}

/// How the argument `block_size` divides the argument `input` into blocks, each of which has one scale.
struct Blocks {
  explicit Blocks(const Call& c) : sizes(c.sizes("block_size")) {
    const Shape& shape = c.tensor("input").shape();
    require(sizes.size() == shape.size(), "block_size does not have one size for each axis");
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      Dim& size = sizes[axis];
      if (!size.is_constant()) {
        require_same_size(c.builder(), size, shape[axis]);
        size = shape[axis];
      }
      if (size == 1) {
        add_axis(shape[axis], false);
      } else if (size == shape[axis]) {
        add_axis(size, true);
      } else {
        require(size.constant() > 1, "a block is empty");
        const Dim count = floor_div(shape[axis], size);
        require_same_size(c.builder(), count * size, shape[axis]);
        add_axis(count, false);
        add_axis(size, true);
      }
      counts.push_back(size == shape[axis] ? Dim(1) : floor_div(shape[axis], size));
    }
  }

  /// Shapes the scales or the zero points so that they broadcast against `split`. An empty Value stays empty.
  Value spread(Value parameters) const {
    if (!parameters) return {};
    require_same_size(parameters.builder(), parameters.type().numel(), numel(reduced));
    return reshape(parameters, reduced);
  }

  Shape sizes;       ///< Of one block, along each axis of the input.
  Shape counts;      ///< Of the blocks along each axis of the input.
  Shape split;       ///< The input's shape, where each axis runs either from block to block or inside one.
  ops::Axes inside;  ///< The axes of `split` that run inside a block.
  Shape reduced;     ///< `split`, with size 1 along those.

 private:
  void add_axis(const Dim& size, bool is_inside) {
    if (is_inside) inside.push_back(static_cast<int>(split.size()));
    split.push_back(size);
    reduced.push_back(is_inside ? Dim(1) : size);
  }
};

/// The least and the greatest code.
struct CodeRange {
  CodeRange(const Call& c, DType dtype) {
    require(is_byte(dtype) || dtype == kI16 || dtype == kI32, "its codes are {}", to_string(dtype));
    const auto least = static_cast<double>(std::get<int64_t>(identity(ReduceKind::kMax, dtype)));
    const auto greatest = static_cast<double>(std::get<int64_t>(identity(ReduceKind::kMin, dtype)));
    low = c.has("quant_min") ? c.number("quant_min") : least;
    high = c.has("quant_max") ? c.number("quant_max") : greatest;
    require(low >= least && high <= greatest, "quant_min or quant_max is outside {}", to_string(dtype));
  }

  Value clamp(Value x) const { return ops::clamp(x, constant_like(x, low), constant_like(x, high)); }

  double low = 0;
  double high = 0;
};

Value unquantized_input(const Call& c) {
  const Value x = c.tensor("input");
  require(x.dtype() == kF32 || is_half(x.dtype()), "it does not take {}", to_string(x.dtype()));
  return x;
}

Value rounded(Value x) { return elementwise(ScalarOp::kRound, {x}); }

/// Eager does not round the divisor to a half type.
Value divided(Value x, double divisor) { return cast(ops::widen(x) / divisor, x.dtype()); }

Values choose_parameters(const Call& c) {
  constexpr double kLeastNormalF16 = 0x1p-14;
  const Blocks blocks(c);
  require(!blocks.inside.empty(), "each block has one element");
  const CodeRange range(c, c.dtype("target_dtype", kI8));
  const Value x = reshape(unquantized_input(c), blocks.split);
  const Value least = minimum(reduce(ReduceKind::kMin, x, blocks.inside), 0);
  const Value greatest = maximum(reduce(ReduceKind::kMax, x, blocks.inside), 0);

  const std::string_view mapping = c.text("mapping_type");
  const bool is_asymmetric = mapping == "ASYMMETRIC";
  Value scale;
  if (is_asymmetric) {
    scale = divided(greatest - least, range.high - range.low);
  } else if (mapping == "SYMMETRIC") {
    scale = divided(maximum(-least, greatest), (range.high - range.low) / 2);
  } else {
    require(mapping == "SYMMETRIC_NO_CLIPPING_ERR", "the mapping '{}' is unknown", mapping);
    const Value for_least = divided(least, range.low);
    const Value for_greatest = divided(greatest, range.high);
    scale = select(for_least > for_greatest, for_least, for_greatest);
  }
  const double least_normal = x.dtype() == kF16 ? kLeastNormalF16 : double{std::numeric_limits<float>::min()};
  scale = maximum(c.has("eps") ? c.number("eps") : least_normal, scale);
  const Value zero_point = is_asymmetric ? range.clamp(range.low - rounded(least / scale))
                                         : constant_like(scale, std::trunc((range.high + range.low + 1) / 2));

  const auto result = [&](Value y, DType dtype) {
    return cast(c.flag("keepdim") ? reshape(y, blocks.counts) : ops::squeeze(y, blocks.inside), dtype);
  };
  return {result(scale, c.dtype("scale_dtype", x.dtype())),
          result(zero_point, c.dtype("zero_point_dtype", is_asymmetric ? kI32 : x.dtype()))};
}

/// Applies `op` in the dtype that PyTorch promotes two tensors to.
Value promoted(ScalarOp op, Value a, Value b) {
  const DType dtype = promote(a.dtype(), b.dtype());
  return elementwise(op, cast(a, dtype), cast(b, dtype));
}

Value scales_of(const Call& c, const Blocks& blocks) {
  const Value scales = c.tensor("scale");
  require(c.tensor("input").rank() > 0, "its input has no axis");
  require(is_float(scales.dtype()), "its scales are {}", to_string(scales.dtype()));
  return blocks.spread(scales);
}

Value quantize(const Call& c) {
  const Blocks blocks(c);
  const DType dtype = c.dtype("output_dtype", kI8);
  const Value x = unquantized_input(c);
  const Value steps = rounded(promoted(ScalarOp::kMul, reshape(x, blocks.split), 1 / scales_of(c, blocks)));
  const Value codes = CodeRange(c, dtype).clamp(promoted(ScalarOp::kAdd, steps, blocks.spread(c.tensor("zero_point"))));
  // A float would go to u8 by way of i64, which few CPUs do in vectors.
  return reshape(cast(cast(codes, kI32), dtype), x.shape());
}

/// The fewest bits of op::Dequantize that hold the range.
int bits_for(const CodeRange& range, DType dtype) {
  for (const int bits : {2, 4}) {
    const int least = is_unsigned(dtype) ? 0 : -(1 << (bits - 1));
    if (range.low >= least && range.high < least + (1 << bits)) return bits;
  }
  return 8;
}

/// Gives x, and raises an Error at run time unless each of its bytes fits in `bits`.
Value checked_to_fit(Value x, int bits) {
  if (bits == 8 || !x || !is_byte(x.dtype())) return x;
  const Value from_least = is_unsigned(x.dtype()) ? x : cast(x, kU8) + (1 << (bits - 1));
  return ops::checked(x, from_least < (1 << bits));
}

/// Whether op::Dequantize gives eager's values before their rounding to `dtype`, and would save memory.
bool can_stay_narrow(Value codes, const Dim& block, Value scales, Value zero_points, DType dtype) {
  constexpr int64_t kShortestBlock = 8;
  // Eager subtracts in `dtype`. A half type holds the difference of two bytes exactly.
  const bool subtracts_alike = !zero_points || zero_points.dtype() == codes.dtype() || dtype == kF32;
  return is_byte(codes.dtype()) && codes.size(-1).is_constant() && provably_le(kShortestBlock, block) &&
         codes.type().numel() != 0 && scales.dtype() != kF64 && subtracts_alike;
}

Value dequantize(const Call& c) {
  const Blocks blocks(c);
  const Value codes = c.tensor("input");
  const DType dtype = c.is<DType>("output_dtype") ? c.dtype("output_dtype", kF32) : kF32;
  require(dtype == kF32 || is_half(dtype), "it does not give {}", to_string(dtype));
  require(codes.dtype() == c.dtype("input_dtype", kI8), "its input does not have input_dtype");
  const CodeRange range(c, codes.dtype());
  const Value scales = scales_of(c, blocks);
  Value zero_points = blocks.spread(c.optional_tensor("zero_point"));

  if (!can_stay_narrow(codes, blocks.sizes.back(), scales, zero_points, dtype)) {
    Value centred = cast(reshape(codes, blocks.split), dtype);
    if (zero_points) centred = centred - cast(zero_points, dtype);
    return reshape(cast(promoted(ScalarOp::kMul, centred, scales), dtype), codes.shape());
  }

  // All axes but the last become rows. A block of several rows repeats its scale for each.
  const Dim rows = numel(std::span(codes.shape()).first(codes.rank() - 1));
  Shape by_rows = blocks.split;
  by_rows.back() = 1;
  const auto as_matrix = [&](Value x) { return reshape(broadcast_to(x, by_rows), {rows, blocks.counts.back()}); };
  if (zero_points)
    zero_points = as_matrix(zero_points.dtype() == codes.dtype() ? zero_points : cast(zero_points, kF32));
  // Eager does not hold the codes to their range. Checking and packing them pays only if it is done once.
  const int bits = is_frozen_weight(codes) ? bits_for(range, codes.dtype()) : 8;
  const Value matrix = ops::dequantize({.codes = checked_to_fit(reshape(codes, {rows, codes.size(-1)}), bits),
                                        .bits = bits,
                                        .block = blocks.sizes.back().constant(),
                                        .scales = as_matrix(scales),
                                        .zero_points = checked_to_fit(zero_points, bits)});
  return reshape(ops::round_if_stored(matrix, dtype), codes.shape());
}

Value multiply_bytes(const Call& c) {
  constexpr int kMiddle = 128;
  const Value a = c.tensor(0);
  require(a.rank() == 2 && c.tensor(1).rank() == 2, "it takes matrices");
  require(is_byte(a.dtype()) && c.tensor(1).dtype() == kI8, "it takes i8 or u8 times i8");
  const Value b = with_size(c.tensor(1), 0, a.size(1));
  if (mod(a.size(1), op::step_elements(kI8)) != 0) return ops::short_matmul(cast(a, kI32), cast(b, kI32));
  if (a.dtype() == kU8) return c.builder().add(op::MatMul{}, {a, b});
  // The node's left side is unsigned, so it is shifted, and the sums of the columns take the shift out again.
  return c.builder().add(op::MatMul{}, {cast(a, kU8) ^ kMiddle, b}) -
         reduce(ReduceKind::kSum, cast(b, kI32), {0}) * kMiddle;
}

/// If x is a cast from i8, under any views, returns the same views of the bytes. Otherwise returns an empty Value.
Value before_cast_from_bytes(Value x) {
  if (const auto* strided = x.node().as<op::View>()) {
    const Value source = before_cast_from_bytes(x.operand(0));
    return source ? view(source, *strided) : Value();
  }
  return x.node().is(ScalarOp::kCast) && x.operand(0).dtype() == kI8 ? x.operand(0) : Value();
}

constexpr Entry kEntries[] = {
    {"torchao.choose_qparams_affine.default",
     "input, mapping_type, block_size, target_dtype, quant_min=None, quant_max=None, eps=None, scale_dtype=None, "
     "zero_point_dtype=None, keepdim=False",
     choose_parameters},
    {"torchao.quantize_affine.default",
     "input, block_size, scale, zero_point, output_dtype, quant_min=None, quant_max=None", quantize},
    {"torchao.dequantize_affine.default",
     "input, block_size, scale, zero_point, input_dtype, quant_min=None, quant_max=None, output_dtype=6", dequantize},
    {"_int_mm", "self, mat2", multiply_bytes},
};

}  // namespace

Value narrow_right_side(Value matrix) {
  const bool is_candidate = matrix.rank() == 2 && (matrix.dtype() == kF32 || is_half(matrix.dtype())) &&
                            std::ranges::all_of(matrix.shape(), &Dim::is_constant) && matrix.type().numel() != 0;
  const Value codes = is_candidate ? before_cast_from_bytes(matrix) : Value();
  if (!codes || !is_frozen_weight(codes)) return {};
  const Value ones = broadcast_to(constant(codes.builder(), kF32, 1.0), {codes.size(1), 1});
  return transpose(
      ops::dequantize({.codes = transpose(codes, 0, 1), .block = codes.size(0).constant(), .scales = ones}), 0, 1);
}

std::span<const Entry> quantization_entries() { return kEntries; }

}  // namespace fusee::aten
