// The fused ops that ONNX Runtime's optimiser and quantiser write.
#include "import/onnx/table.h"
#include "ops/activations.h"
#include "ops/norms.h"

namespace fusee::onnx {
namespace {

using namespace ops;

Value plus(Value x, Value term) { return term ? x + term : x; }

void refuse_inputs(const Call& c, std::initializer_list<size_t> inputs) {
  for (const size_t i : inputs) require<Unsupported>(!c.has(i), "Fusee does not support its input {}", i);
}

Results skip_norm(Call& c) {
  const bool simple = c.op() == "SkipSimplifiedLayerNormalization";
  std::array terms{c.ranked(0, 1, kMaxRank), c[1]};
  c.align(terms);
  const Value x = plus(terms[0] + terms[1], c.optional(simple ? 3 : 4));
  const double epsilon = c.real("epsilon", 1e-12F);
  require<Unsupported>(!c.wants(1) && !c.wants(2), "Fusee does not give its statistics");
  return {simple ? rms_norm(x, x.rank() - 1, c[2], epsilon)
                 : layer_norm(x, x.rank() - 1, {c[2], c.optional(3)}, epsilon).result,
          Item(), Item(), x};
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

/// q, k and v are [B, H, S, D], and the first `past` keys come from a cache. The mask holds each sequence's length, or
/// a flag for each key or score.
Value attend(const Call& c, Value q, Value k, Value v, const Dim& past, Value mask, Value bias) {
  const double masked = c.real("mask_filter_value", -10000);
  const Value keys = along(iota(c.builder(), k.size(2)), 3, 4);
  if (mask) {
    require<Unsupported>(mask.rank() >= 1 && mask.rank() <= 3 && c.same(mask.size(0), q.size(0)),
                         "Fusee does not support a mask of shape {}", to_string(mask.shape()));
    mask = c.with_size(mask, 0, q.size(0));
    Value allowed = mask.rank() == 1 ? keys < along(cast(mask, DType::kI64), 0, 4)
                                     : unsqueeze(c.with_size(mask > 0, mask.rank() - 1, k.size(2)), 1);
    if (mask.rank() == 2) allowed = unsqueeze(allowed, 1);
    bias = plus(select(allowed, c.number(q.dtype(), 0), masked), bias);
  }
  const bool causal = c.is_one("unidirectional");
  const bool square = past == 0 && k.size(2) == q.size(2);
  if (causal && !square) {
    // The first query stands at the first new key, however many there are, and the last query sees them all.
    const Value seen = (keys <= positions(q, 2) + c.size(past)) | equal(positions(q, 2), c.size(q.size(2) - 1));
    bias = plus(select(seen, c.number(q.dtype(), 0), -kInfinity), bias);
  }
  const double scale = attention_scale(c, q);
  return merge_heads(attention(q, k, v, bias, {.scale = scale, .causal = causal && square, .plain_softmax = true}));
}

Results packed_attention(Call& c) {
  refuse_inputs(c, {6});
  const Value weights = c.ranked(1, 2, 2);
  const Integers widths = c.list("qkv_hidden_sizes", 3, fix(weights.size(1)) / 3);
  const Value all = plus(multiply_matrices(c, c.ranked(0, 3, 3), weights), c.optional(2));
  std::vector<Value> parts;
  Dim start = 0;
  for (const int64_t width : widths)
    parts.push_back(split_heads(slice(all, 2, std::exchange(start, start + width), width), c.integer("num_heads")));
  for (int i = 1; c.has(4) && i < 3; ++i)
    parts[i] = concat(std::array{squeeze(slice(c.ranked(4, 5, 5), 0, i - 1, 1), {0}), parts[i]}, 2);
  return {attend(c, parts[0], parts[1], parts[2], parts[1].size(2) - parts[0].size(2), c.optional(3), c.optional(5)),
          c.wants(1) ? stack({parts[1], parts[2]}, 0) : Value()};
}

Results multi_head_attention(Call& c) {
  refuse_inputs(c, {8, 9});
  std::vector<Value> parts;
  Dim start = 0;
  for (size_t i = 0; i < 3; ++i) {
    Value x = c.ranked(i, 3, i == 0 ? 3 : 4);
    if (x.rank() == 3) {
      if (c.has(3)) x = x + slice(c.ranked(3, 1, 1), 0, std::exchange(start, start + x.size(2)), x.size(2));
      x = split_heads(x, c.integer("num_heads"));
    }
    parts.push_back(i > 0 && c.has(5 + i) ? concat(std::array{c[5 + i], x}, 2) : x);
  }
  const Dim past = c.has(6) ? c[6].size(2) : 0;
  return {attend(c, parts[0], parts[1], parts[2], past, c.optional(4), c.optional(5)), parts[1], parts[2]};
}

Value rotary_embedding(const Call& c) {
  const bool flat = c.ranked(0, 3, 4).rank() == 3;
  const int64_t turned = 2 * fix(c.ranked(2, 2, 2).size(1));
  const int64_t heads = c.integer("num_heads", 0);
  require<Unsupported>(c.real("scale", 1) == 1 && turned > 0, "Fusee does not support its attribute scale");
  require(c.integer("rotary_embedding_dim", 0) == 0 || c.integer("rotary_embedding_dim") == turned,
          "the tables do not fit rotary_embedding_dim");
  const Value x = flat ? split_heads(c[0], heads != 0 ? heads : fix(c[0].size(2)) / turned) : c[0];
  const Value places =
      c[1].rank() == 2 ? c.with_size(c[1], 1, x.size(2)) : unsqueeze(iota(c.builder(), x.size(2)) + scalar(c[1]), 0);
  const Value y = rotate(x, unsqueeze(take(c[2], 0, places), 1), unsqueeze(take(c.ranked(3, 2, 2), 0, places), 1),
                         c.is_one("interleaved"));
  return flat ? merge_heads(y) : y;
}

Value fused_matmul(const Call& c) {
  const auto side = [&](size_t i, const char* flag) {
    return c.flag(flag) && c[i].rank() > 1 ? transpose(c[i], c[i].rank() - 2, c[i].rank() - 1) : c[i];
  };
  const double alpha = c.real("alpha", 1);
  const Value product = multiply_matrices(c, side(0, "transA"), side(1, "transB"));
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

Value dynamic_quantize_matmul(const Call& c) {
  const Results a = dynamic_quantize(c[0]);
  return plus(cast(integer_matmul(c, a[0].value, c[1], a[2].value, c.optional(3)), c[2].dtype()) * (a[1].value * c[2]),
              c.optional(4));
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
      {"com.microsoft.Attention", kWide, packed_attention},
      {"com.microsoft.MultiHeadAttention", kWide, multi_head_attention},
      {"com.microsoft.GroupQueryAttention", kPlain, grouped_query_attention},
      {"com.microsoft.RotaryEmbedding", kWide, rotary_embedding},
      {"com.microsoft.FusedMatMul", kWide, fused_matmul},
      {"com.microsoft.FusedGemm", kWide, [](Call& c) { return activated(c, gemm(c)); }},
      {"com.microsoft.FusedConv", kWide,
       [](Call& c) { return activated(c, plus(convolve(c, c[0], c[1], c.optional(2)), c.optional(3))); }},
      {"com.microsoft.DynamicQuantizeMatMul", kWide, dynamic_quantize_matmul},
      {"com.microsoft.MatMulIntegerToFloat", kWide,
       [](Call& c) {
         return plus(cast(integer_matmul(c, c[0], c[1], c.optional(4), c.optional(5)), c[2].dtype()) * (c[2] * c[3]),
                     c.optional(6));
       }},
  };
}

}  // namespace fusee::onnx
