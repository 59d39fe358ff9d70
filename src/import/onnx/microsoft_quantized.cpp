// The ops that ONNX Runtime's quantisers write. Most are a float op between a dequantisation and a quantisation.
#include "import/onnx/table.h"
#include "ops/norms.h"

namespace fusee::onnx {
namespace {

using namespace ops;

/// The tensor in input `i`, whose scale and zero point are the next two.
Value real(const Call& c, size_t i) { return dequantize({c[i], scalar(c.optional(i + 2))}, scalar(c[i + 1])); }

/// x as codes of the dtype of `like`, by the scale in input `i` and the zero point after it.
Value as_codes(const Call& c, Value x, size_t i, Value like) {
  return quantize(x / scalar(c[i]), c.has(i + 1) ? scalar(c[i + 1]) : c.number(like.dtype(), 0));
}

/// The entry for an op of one tensor.
Entry unary(std::string_view name, std::string_view op) {
  return {name, kPlain, [op](Call& c) {
            const int last = c[0].rank() - 1;
            const bool moves = c.flag("channels_last") && last >= 2;
            const Value y = run_as(op, c, {moves ? move_axes(real(c, 0), last, 1) : real(c, 0)})[0].value;
            return as_codes(c, moves ? move_axes(y, 1, last) : y, 3, c[0]);
          }};
}

Value binary(const Call& c, ScalarOp op) {
  std::array terms{real(c, 0), real(c, 3)};
  c.align(terms);
  return as_codes(c, elementwise(op, terms[0], terms[1]), 6, c[0]);
}

Value quantized_softmax(const Call& c) {
  const Value x = real(c, 0);
  const int axis = axis_of(c.integer("axis", -1), x.rank());
  // Before opset 13, Softmax took all the axes from this one on.
  const std::span shape(x.shape());
  const Value rows = c.integer("opset") < 13 ? reshape(x, {numel(shape.first(axis)), numel(shape.subspan(axis))}) : x;
  return as_codes(c, reshape(softmax(rows, c.integer("opset") < 13 ? 1 : axis), x.shape()), 3, c[0]);
}

Value quantized_concat(Call& c) {
  std::vector<Item> pieces;
  for (size_t i = 2; i < c.count(); i += 3) pieces.emplace_back(as_codes(c, real(c, i), 0, c[i]));
  return run_as("Concat", c, pieces)[0].value;
}

Value quantized_where(const Call& c) {
  std::array operands{c[0], real(c, 1), real(c, 4)};
  c.align(operands);
  return as_codes(c, select(operands[0], operands[1], operands[2]), 7, c[1]);
}

Value quantized_gemm(const Call& c) {
  const auto side = [&](size_t i, const char* flag) {
    return c.flag(flag) ? transpose(c.ranked(i, 2, 2), 0, 1) : c.ranked(i, 2, 2);
  };
  const Value sums = plus(multiply_codes(c, side(0, "transA"), side(3, "transB"), c[2], c[5]), c.optional(6));
  const Value scale = scalar(c[1]) * c[4] * c.real("alpha", 1);
  if (!c.has(7)) return cast(sums, DType::kF32) * scale;
  return quantize(cast(sums, DType::kF32) * (scale / scalar(c[7])), scalar(c[8]));
}

Results quantized_embed_norm(Call& c) {
  std::vector<Item> inputs{c.item(0), c.item(1)};
  for (size_t i = 2; i < 7; ++i)
    inputs.emplace_back(c.has(i) ? dequantize({c[i], scalar(c[i + 11])}, scalar(c[i + 6])) : Value());
  inputs.push_back(c.item(7));
  return run_as("com.microsoft.EmbedLayerNormalization", c, inputs);
}

Value dynamic_quantize_matmul(const Call& c) {
  const Results a = dynamic_quantize(c[0]);
  const Value sums = multiply_codes(c, a[0].value, c[1], a[2].value, c.optional(3));
  return plus(cast(sums, c[2].dtype()) * (a[1].value * c[2]), c.optional(4));
}

Value matmul_to_float(const Call& c) {
  const Value sums = multiply_codes(c, c[0], c[1], c.optional(4), c.optional(5));
  return plus(cast(sums, c[2].dtype()) * (c[2] * c[3]), c.optional(6));
}

}  // namespace

Entries microsoft_quantized_entries() {
  return {
      {"com.microsoft.QLinearAdd", kPlain, [](Call& c) { return binary(c, ScalarOp::kAdd); }},
      {"com.microsoft.QLinearMul", kPlain, [](Call& c) { return binary(c, ScalarOp::kMul); }},
      unary("com.microsoft.QLinearSigmoid", "Sigmoid"),
      unary("com.microsoft.QLinearLeakyRelu", "LeakyRelu"),
      unary("com.microsoft.QLinearAveragePool", "AveragePool"),
      unary("com.microsoft.QLinearGlobalAveragePool", "GlobalAveragePool"),
      unary("com.microsoft.QLinearReduceMean", "ReduceMean"),
      {"com.microsoft.QLinearSoftmax", kPlain, quantized_softmax},
      {"com.microsoft.QLinearConcat", kPlain, quantized_concat},
      {"com.microsoft.QLinearWhere", kPlain, quantized_where},
      {"com.microsoft.QGemm", kPlain, quantized_gemm},
      {"com.microsoft.QEmbedLayerNormalization", kPlain, quantized_embed_norm},
      {"com.microsoft.DynamicQuantizeMatMul", kWide, dynamic_quantize_matmul},
      {"com.microsoft.MatMulIntegerToFloat", kWide, matmul_to_float},
  };
}

}  // namespace fusee::onnx
