// The fused ops that ONNX Runtime's optimiser writes, except for attention.
#include "import/onnx/table.h"
#include "ops/activations.h"
#include "ops/norms.h"

namespace fusee::onnx {
namespace {

using namespace ops;

Results skip_norm(Call& c) {
  const bool simple = c.op() == "SkipSimplifiedLayerNormalization";
  std::array terms{c.ranked(0, 1, kMaxRank), c[1]};
  c.align(terms);
  const Value x = plus(terms[0] + terms[1], c.optional(simple ? 3 : 4));
  const double epsilon = c.real("epsilon", 1e-12F);
  const int last = x.rank() - 1;
  const Value centre = simple ? constant_like(mean(x, {last}), 0) : mean(x, {last});
  const Value inverse_deviation = rsqrt(mean((x - centre) * (x - centre), {last}) + epsilon);
  return {simple ? rms_norm(x, x.rank() - 1, c[2], epsilon)
                 : layer_norm(x, x.rank() - 1, {c[2], c.optional(3)}, epsilon).result,
          centre, inverse_deviation, x};
}

Results embed_norm(Call& c) {
  const Value ids = c.ranked(0, 2, 2);
  Value x = take(c.ranked(2, 2, 2), 0, ids) + take(c.ranked(3, 2, 2), 0, c.has(8) ? c[8] : positions(ids, 1));
  if (c.has(1)) x = x + take(c.ranked(4, 2, 2), 0, c[1]);
  c.attribute("mask_index_type");  // Ignored: it only says whether the second output is used.
  const Value lengths = c.has(7) ? squeeze(sum(cast(equal(c.ranked(7, 2, 2), 1), DType::kI32), {1}), {1})
                                 : broadcast_to(c.number(DType::kI32, 0), {ids.size(0)});
  return {layer_norm(x, 2, {c[5], c[6]}, c.real("epsilon", 1e-12F)).result, lengths, x};
}

Value fused_matmul(const Call& c) {
  const auto side = [&](size_t i, const char* transposed, const char* rows_first) {
    const int rank = c[i].rank();
    const Value x = c.flag(rows_first) && rank > 2 ? move_axes(c[i], 0, rank - 2) : c[i];
    return c.flag(transposed) && rank > 1 ? transpose(x, rank - 2, rank - 1) : x;
  };
  const double alpha = c.real("alpha", 1);
  const Value product = multiply_matrices(c, side(0, "transA", "transBatchA"), side(1, "transB", "transBatchB"));
  return alpha == 1 ? product : product * alpha;
}

Value activated(const Call& c, Value x) {
  const std::string_view name =
      c.choice("activation", {"", "Relu", "Tanh", "Sigmoid", "LeakyRelu", "Clip", "HardSigmoid"});
  const Attribute* listed = c.attribute("activation_params");
  const auto parameter = [&](size_t i) {
    return listed ? listed->reals.at(i) : c.real(i == 0 ? "activation_alpha" : "activation_beta");
  };
  if (name == "Relu") return relu(x);
  if (name == "Tanh") return tanh(x);
  if (name == "Sigmoid") return sigmoid(x);
  if (name == "LeakyRelu") return leaky_relu(x, parameter(0));
  if (name == "Clip") return minimum(maximum(x, parameter(0)), parameter(1));
  return name == "HardSigmoid" ? minimum(maximum(x * parameter(0) + parameter(1), 0), 1) : x;
}

/// A norm of x[N, H, W, C], or with its channels first, that may end in SiLU.
Value fused_group_norm(const Call& c, Value x) {
  const bool channels_last = c.flag("channels_last", true);
  const Value first = channels_last ? move_axes(x, 3, 1) : x;
  const int64_t groups = c.integer("groups");
  require(groups >= 1, "the number of groups is not positive");
  c.require_same(mod(first.size(1), groups), 0, "the groups do not divide the channels");
  const Value by_group = split_axis(first, 1, groups, floor_div(first.size(1), groups));
  const Value normal = merge_axes(layer_norm(by_group, 2, {}, c.real("epsilon", 1e-5F)).result, 1);
  const Value y = normal * along(c[1], 1, 4) + along(c[2], 1, 4);
  const Value result = c.flag("activation") ? silu(y) : y;
  return channels_last ? move_axes(result, 1, 3) : result;
}

Results skip_group_norm(Call& c) {
  const bool channels_last = c.flag("channels_last", true);
  const Value x = c.ranked(0, 4, 4);
  const Value skip = c[3].rank() == 2 ? unsqueeze(unsqueeze(c[3], channels_last ? 1 : 2), channels_last ? 1 : 2) : c[3];
  std::array terms{x, skip};
  c.align(terms);
  const Value total = plus(terms[0] + terms[1], along(c.optional(4), channels_last ? 3 : 1, 4));
  return {fused_group_norm(c, total), total};
}

Value bias_split_gelu(const Call& c) {
  const Value x = c.ranked(0, 3, 3) + c[1];
  const Dim half = floor_div(x.size(2), 2);
  return slice(x, 2, 0, half) * gelu(slice(x, 2, half, half));
}

/// An op of images whose first input and result have their channels last.
Value with_channels_last(Call& c, std::string_view op) {
  std::vector<Item> inputs = c.items();
  const int last = c.ranked(0, 3, kMaxRank).rank() - 1;
  inputs[0] = move_axes(c[0], last, 1);
  if (op == "Conv") inputs.at(1) = move_axes(c.ranked(1, last + 1, last + 1), last, 1);
  return move_axes(run_as(op, c, inputs)[0].value, 1, last);
}

}  // namespace

Entries microsoft_entries() {
  return {
      {"com.microsoft.Gelu", kWide, [](Call& c) { return gelu(c[0]); }},
      {"com.microsoft.BiasGelu", kPointwise, [](Call& c) { return gelu(c[0] + c[1]); }},
      {"com.microsoft.FastGelu", kPointwise, [](Call& c) { return gelu_tanh(plus(c[0], c.optional(1))); }},
      {"com.microsoft.QuickGelu", kWide, [](Call& c) { return c[0] * sigmoid(c[0] * c.real("alpha", 1.702F)); }},
      {"com.microsoft.SkipLayerNormalization", kWide, skip_norm},
      {"com.microsoft.SkipSimplifiedLayerNormalization", kWide, skip_norm},
      {"com.microsoft.EmbedLayerNormalization", kWide, embed_norm},
      {"com.microsoft.FusedMatMul", kWide, fused_matmul},
      {"com.microsoft.FusedGemm", kWide, [](Call& c) { return activated(c, gemm(c)); }},
      {"com.microsoft.FusedConv", kWide,
       [](Call& c) { return activated(c, plus(convolve(c, c[0], c[1], c.optional(2)), c.optional(3))); }},
      {"com.microsoft.GroupNorm", kWide, [](Call& c) { return fused_group_norm(c, c.ranked(0, 4, 4)); }},
      {"com.microsoft.SkipGroupNorm", kWide, skip_group_norm},
      {"com.microsoft.BiasSplitGelu", kWide, bias_split_gelu},
      {"com.microsoft.BiasAdd", kPointwise, [](Call& c) { return c[0] + c[1] + c[2]; }},
      {"com.microsoft.NhwcConv", kWide, [](Call& c) { return with_channels_last(c, "Conv"); }},
      {"com.microsoft.NhwcMaxPool", kPlain, [](Call& c) { return with_channels_last(c, "MaxPool"); }},
  };
}

}  // namespace fusee::onnx
