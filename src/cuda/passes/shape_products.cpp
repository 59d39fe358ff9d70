// The pass shape_products, which rewrites each matmul into the form that runs fastest.
#include "cuda/passes.h"
#include "ops/indexing.h"
#include "ops/quantization.h"
#include "ops/views.h"
#include "passes/frozen.h"
#include "passes/operand_forms.h"
#include "passes/rewrite.h"

namespace fusee::cuda {
namespace {

/// With more rows, a tile wastes less than reading the right side once for each row would. On tensor cores, a tile is
/// better from two rows on.
constexpr int64_t kFewRows = 4;

/// A sum this long, with so few results, leaves most of the GPU idle unless it is cut into such pieces.
struct Split {
  int64_t least_depth;
  int64_t most_results;
  int64_t piece;
};
constexpr int64_t kPieceUnit = 32;
constexpr Split kLongSum{8192, int64_t{1} << 18, 1024};
constexpr Split kOnTensorCores{2048, int64_t{1} << 17, 512};
constexpr Split kByMultiplyAdds{1024, int64_t{1} << 17, 256};

/// Halves as f32, by a node that is computed where it is read. A cast of frozen weights would be prepared and stored.
Value widened_when_read(Value x) {
  if (const auto* strided = x.node().as<op::View>()) return view(widened_when_read(x.operand(0)), *strided);
  return reshape(x.builder().add(op::Dequantize{.bits = 16}, {reshape(x, {1, x.type().numel()})}), x.shape());
}

bool is_along_depth(Value b) {
  const op::View right = as_view(b);
  return b.size(-1) == 1 || right.strides[right.strides.size() - 2] == 1;
}

/// For a right side that is contiguous along its rows: sums of those, each scaled by an element of a.
Value as_sums_of_rows(Value a, Value b) {
  return reduce(ReduceKind::kSum, ops::unsqueeze(a, a.rank()) * ops::unsqueeze(b, b.rank() - 2), {a.rank() - 1});
}

Value in_pieces(Value a, Value b, int64_t piece) {
  const int rows = a.rank() - 2;
  const Dim pieces = ceil_div(a.size(-1), piece);
  const auto cut = [&](Value x, int axis) {
    return ops::split_axis(ops::pad_with_zeros(x, axis, 0, pieces * piece - x.size(axis)), axis, pieces, piece);
  };
  const Value products = a.builder().add(op::MatMul{}, {transpose(cut(a, rows + 1), rows, rows + 1), cut(b, rows)});
  return reduce(ReduceKind::kSum, products, {rows});
}

/// For floats. The result has a * b's elements in order, in any shape.
Value shaped_product(Value a, Value b, bool is_frozen) {
  const Value narrow_a = is_half(a.dtype()) ? a : before_widening(a);
  const Value narrow_b = is_half(b.dtype()) ? b : before_widening(b);
  const bool is_narrow = b.dtype() != DType::kF64 && narrow_b;
  const bool suits_tensor_cores =
      is_narrow && narrow_a && narrow_a.dtype() == narrow_b.dtype() && mod(a.size(-1), 2) == 0;
  const bool is_reduction = provably_le(a.size(-2), suits_tensor_cores ? 1 : kFewRows) || b.size(-1) == 1;
  const bool along_depth = is_along_depth(b);
  if (!is_reduction && suits_tensor_cores) {
    a = narrow_a;
    b = narrow_b;
  } else if (is_narrow) {
    a = cast(a, DType::kF32);
    b = is_frozen ? widened_when_read(narrow_b) : cast(b, DType::kF32);
  }
  if (is_reduction) return along_depth ? product_as_reduction(a, b) : as_sums_of_rows(a, b);
  const Dim results = numel(std::span(a.shape()).first(a.rank() - 1)) * b.size(-1);
  for (const Split& split : {kLongSum, is_half(a.dtype()) ? kOnTensorCores : kByMultiplyAdds}) {
    if (!provably_le(split.least_depth, a.size(-1)) || !provably_le(results, split.most_results)) continue;
    // Weights that were padded would be prepared in that form, and so expanded.
    for (int64_t piece = split.piece; 2 * piece >= split.piece; piece -= kPieceUnit) {
      if (!is_frozen || mod(a.size(-1), piece) == 0) return in_pieces(a, b, piece);
    }
  }
  return a.builder().add(op::MatMul{}, {a, b});
}

}  // namespace

Graph shape_products(const Graph& graph) {
  const std::vector<bool> frozen = frozen_nodes(graph);
  return rewrite(graph, [&](const Site& site) -> Value {
    const auto* product = site.node.as<op::MatMul>();
    if (!product) return {};
    Value a = site.operands[0];
    Value b = site.operands[1];
    if (product->left_block != 0) a = ops::round_to_bytes(a, product->left_block);
    if (const Value weights = b.dtype() == DType::kF32 ? without_roundings(b) : Value()) b = weights;
    share_right_side(a, b);
    const Value result =
        is_float(a.dtype()) ? shaped_product(a, b, frozen[site.node.operands[1]]) : site.builder.add(*product, {a, b});
    return reshape(result, site.node.type.shape);
  });
}

}  // namespace fusee::cuda
