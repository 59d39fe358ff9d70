// The fused ops that nn.MultiheadAttention and nn.TransformerEncoderLayer run in inference.
#include <cmath>
#include <limits>

#include "import/aten/promotion.h"
#include "import/aten/sizes.h"
#include "import/aten/table.h"
#include "ops/activations.h"
#include "ops/attention.h"
#include "ops/contractions.h"
#include "ops/norms.h"
#include "ops/reductions.h"
#include "support/error.h"

namespace fusee::aten {
namespace {

/// x[B, T, I], weight[O, I] and bias[O] give [B, T, O].
Value linear(Value x, Value weight, Value bias) {
  const Value rows = conform(reshape(x, {x.size(0) * x.size(1), x.size(2)}), {x.size(0) * x.size(1), weight.size(1)});
  return reshape(ops::matmul(rows, transpose(weight, 0, 1)) + bias, {x.size(0), x.size(1), weight.size(0)});
}

/// True where a key is hidden from a query, and ready to broadcast to `scores`, which is [B, H, T, T].
Value hidden_keys(const Call& c, const Shape& scores) {
  enum MaskType : uint8_t { kByPosition, kByPadding, kFull };
  const Value mask = cast(c.tensor("mask"), DType::kBool);
  const int64_t type = c.integer("mask_type");
  require(mask.rank() == 4 || (mask.rank() == 2 && type != kFull), "the mask does not fit its type");
  if (mask.rank() == 2 && type == kByPadding) return align(reshape(mask, {mask.size(0), 1, 1, mask.size(1)}), scores);
  return align(mask, scores);
}

struct Attended {
  Value result;   ///< [B, T, E]
  Value weights;  ///< [B, H, T, T]
};

Attended multi_head_attention(const Call& c, Value query, Value key, Value value, int64_t heads) {
  const int64_t width = c.integer("embed_dim");
  require(heads > 0 && width > 0 && width % heads == 0, "{} heads do not divide a width of {}", heads, width);
  const Shape shape{query.size(0), query.size(1), width};
  const auto project = [&](Value x, int part) {
    const Value y = linear(conform(x, shape), slice(factor(c, "qkv_weight", 2), 0, part * width, width),
                           slice(factor(c, "qkv_bias", 1), 0, part * width, width));
    return transpose(reshape(y, {shape[0], shape[1], heads, width / heads}), 1, 2);
  };
  const Value q = project(query, 0);
  const Value k = project(key, 1);
  const op::Attention options{.scale = std::sqrt(static_cast<double>(heads) / static_cast<double>(width))};

  Value scores = ops::matmul(q, transpose(k, 2, 3)) * options.scale;
  Value mask;
  Value hidden;
  if (c.has("mask")) {
    hidden = hidden_keys(c, scores.shape());
    mask = select(hidden, -std::numeric_limits<double>::infinity(), constant(c.builder(), q.dtype(), 0));
    scores = scores + mask;
  }
  Value mixed = ops::attention(q, k, project(value, 2), mask, options);
  // Unlike scaled_dot_product_attention, these give NaN for a query that sees no key.
  if (hidden) mixed = select(ops::amin(hidden, {hidden.rank() - 1}), std::numeric_limits<double>::quiet_NaN(), mixed);
  return {linear(reshape(transpose(mixed, 1, 2), shape), factor(c, "proj_weight", 2), factor(c, "proj_bias", 1)),
          ops::softmax(scores, 3)};
}

Values attention_layer(const Call& c) {
  const DType dtype = c.tensor(0).dtype();
  const auto [result, weights] =
      multi_head_attention(c, factor(c, 0, 3), factor(c, 1, 3), factor(c, 2, 3), c.integer("num_head"));
  if (!c.flag("need_weights")) return {cast(result, dtype), {}};
  const Value shown = c.flag("average_attn_weights") ? ops::squeeze(ops::mean(weights, {1}), {1}) : weights;
  return {cast(result, dtype), cast(shown, dtype)};
}

Value encoder_layer(const Call& c) {
  const auto attend = [&](Value x) { return multi_head_attention(c, x, x, x, c.integer("num_heads")).result; };
  const auto feed_forward = [&](Value x) {
    const Value inner = linear(x, factor(c, "ffn_weight_1", 2), factor(c, "ffn_bias_1", 1));
    return linear(c.flag("use_gelu") ? ops::gelu(inner) : ops::relu(inner), factor(c, "ffn_weight_2", 2),
                  factor(c, "ffn_bias_2", 1));
  };
  const auto residual = [&](Value x, const auto& block, Key weight, Key bias) {
    const auto norm = [&](Value y) {
      return ops::layer_norm(y, 2, {factor(c, weight, 1), factor(c, bias, 1)}, c.number("eps")).result;
    };
    return c.flag("norm_first") ? block(norm(x)) + x : norm(block(x) + x);
  };
  const Value source = factor(c, 0, 3);
  const Value x = conform(source, {source.size(0), source.size(1), c.size("embed_dim")});
  const Value attended = residual(x, attend, "norm_weight_1", "norm_bias_1");
  return cast(residual(attended, feed_forward, "norm_weight_2", "norm_bias_2"), c.tensor(0).dtype());
}

constexpr Entry kEntries[] = {
    {"_native_multi_head_attention",
     "query, key, value, embed_dim, num_head, qkv_weight, qkv_bias, proj_weight, proj_bias, mask=None, "
     "need_weights=True, average_attn_weights=True, mask_type=None",
     attention_layer},
    {"_transformer_encoder_layer_fwd",
     "src, embed_dim, num_heads, qkv_weight, qkv_bias, proj_weight, proj_bias, use_gelu, norm_first, eps, "
     "norm_weight_1, norm_bias_1, norm_weight_2, norm_bias_2, ffn_weight_1, ffn_bias_1, ffn_weight_2, ffn_bias_2, "
     "mask=None, mask_type=None",
     encoder_layer},
};

}  // namespace

std::span<const Entry> transformer_entries() { return kEntries; }

}  // namespace fusee::aten
