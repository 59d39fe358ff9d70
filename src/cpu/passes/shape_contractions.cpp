// The pass shape_contractions, which rewrites each matmul and convolution into the form that runs fastest.
#include <utility>

#include "cpu/convolution.h"
#include "cpu/layout.h"
#include "cpu/passes.h"
#include "graph/scalar.h"
#include "graph/view.h"
#include "ops/views.h"
#include "passes/frozen.h"
#include "passes/operand_forms.h"
#include "passes/rewrite.h"

namespace fusee::cpu {
namespace {

/// Smaller weights stay in the cache, where the order of reading them does not matter.
constexpr int64_t kLargeWeights = 262144;

Value matmul(Value a, Value b) { return a.builder().add(op::MatMul{}, {a, b}); }

/// For one row: a sum of b's rows, each scaled by its element of a.
Value as_sum_of_rows(Value a, Value b) {
  const int rows = a.rank() - 2;
  return reduce(ReduceKind::kSum, transpose(a, rows, rows + 1) * b, {rows});
}

/// Splits a long sum of constant length into a batch of pieces, which threads can share. A sum of symbolic length is
/// split by its kernel instead.
Value in_pieces(Value a, Value b) {
  const int rows = a.rank() - 2;
  const int64_t pieces = a.size(-1).constant() / kSumPiece;
  const int64_t head = pieces * kSumPiece;
  const Dim tail = a.size(-1) - head;
  const Value left =
      transpose(ops::split_axis(slice(a, rows + 1, 0, head), rows + 1, pieces, kSumPiece), rows, rows + 1);
  const Value right = ops::split_axis(slice(b, rows, 0, head), rows, pieces, kSumPiece);
  const Value sum = reduce(ReduceKind::kSum, matmul(left, right), {rows});
  if (tail == 0) return sum;
  const Value rest = matmul(slice(a, rows + 1, head, tail), slice(b, rows, head, tail));
  return reshape(sum, rest.shape()) + rest;
}

/// For f32 or f64. The result has a * b's elements in order, in any shape.
Value shaped_matmul(Value a, Value b, bool frozen) {
  const op::View right = as_view(b);
  // Weights that are not packed are read fastest along their own rows.
  const bool rows_of_weights = a.size(-2) == 1 && !frozen && right.strides[right.strides.size() - 2] == 1;
  if (b.size(-1) == 1 || rows_of_weights) return product_as_reduction(a, b);
  if (a.size(-2) == 1 && !frozen && right.strides.back() == 1 && provably_le(kLargeWeights, b.size(-2) * b.size(-1)) &&
      band_height(b.size(-2), b.size(-1)) > 0) {
    return as_sum_of_rows(a, b);
  }
  if (a.size(-1).is_constant() && a.size(-1).constant() > kLongestSum) return in_pieces(a, b);
  return multiplies_bf16(a, b) ? matmul(before_widening(a), before_widening(b)) : matmul(a, b);
}

/// Moves the padding out of `conv` and into x. A row of pixels is padded as one run, since a pixel is much shorter than
/// a vector.
Value padded_in_memory(op::Conv& conv, Value x, Value fill) {
  Shape shape = x.shape();
  std::vector<Dim> before(1);
  std::vector<Dim> after(1);
  for (op::WindowAxis& axis : conv.window) {
    shape[before.size()] += axis.before + axis.after;
    before.push_back(std::exchange(axis.before, 0));
    after.push_back(std::exchange(axis.after, 0));
  }
  if (shape == x.shape()) return x;
  before.back() *= shape.back();
  after.back() *= shape.back();
  const Value rows = ops::merge_axes(is_reshape(as_view(x), x.type().numel()) ? x : stored(x), x.rank() - 2);
  return reshape(pad(rows, before, after, fill), shape);
}

Value shaped_conv(op::Conv conv, Value x, Value w) {
  // Zeros in memory are multiplied, so they cannot trade places with padding that is skipped.
  if (conv.skips_padding) return x.builder().add(std::move(conv), {x, w});
  const int spatial = static_cast<int>(conv.window.size());
  if (const auto* padding = x.node().as<op::Pad>()) {
    const std::optional<Scalar> fill = constant_value(x.operand(1));
    const Shape& inside = x.operand(0).shape();
    if (fill && bits_of(*fill) == 0 && inside.front() == x.size(0) && inside.back() == x.size(-1)) {
      for (int i = 0; i < spatial; ++i) {
        conv.window[i].before += padding->before[i + 1];
        conv.window[i].after += padding->after[i + 1];
      }
      x = x.operand(0);
    }
  }
  if (has_few_channels(conv, x.type())) x = padded_in_memory(conv, x, constant(x.builder(), x.dtype(), 0.0));
  return x.builder().add(std::move(conv), {x, w});
}

Value shaped_byte_conv(op::Conv conv, Value x, Value w, Value fill) {
  if (has_few_channels(conv, x.type())) x = padded_in_memory(conv, x, fill);
  return x.builder().add(std::move(conv), {x, w, fill});
}

}  // namespace

// A kernel reads bf16 where it lies, unless it would have to transpose the left side. The products are the same.
bool multiplies_bf16(Value a, Value b) {
  const Value left = a.dtype() == DType::kF32 ? before_widening(a) : Value();
  const Value right = left && left.dtype() == DType::kBF16 ? before_widening(b) : Value();
  return right && right.dtype() == DType::kBF16 && as_view(left).strides.back() == 1 &&
         mod(a.size(-1), op::step_elements(DType::kBF16)) == 0;
}

Graph shape_contractions(const Graph& graph) {
  const std::vector<bool> frozen = frozen_nodes(graph);
  return rewrite(graph, [&](const Site& site) -> Value {
    if (const auto* product = site.node.as<op::MatMul>()) {
      if (quantized_right_side(graph, site.node)) return {};
      Value a = site.operands[0];
      Value b = site.operands[1];
      if (a.dtype() == DType::kF16) std::tie(a, b) = std::pair(cast(a, DType::kF32), cast(b, DType::kF32));
      share_right_side(a, b);
      const bool plain = is_float(a.dtype()) && !is_half(a.dtype());
      const Value result =
          plain ? shaped_matmul(a, b, frozen[site.node.operands[1]]) : site.builder.add(*product, {a, b});
      return reshape(result, site.node.type.shape);
    }
    const auto* conv = site.node.as<op::Conv>();
    if (conv && site.operands.size() > 2)
      return shaped_byte_conv(*conv, site.operands[0], site.operands[1], site.operands[2]);
    return conv ? shaped_conv(*conv, site.operands[0], site.operands[1]) : Value();
  });
}

}  // namespace fusee::cpu
