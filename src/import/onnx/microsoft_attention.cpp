// The fused attention ops of ONNX Runtime, except for GroupQueryAttention.
#include <cmath>

#include "import/onnx/table.h"
#include "ops/attention.h"

namespace fusee::onnx {
namespace {

using namespace ops;

void refuse_inputs(const Call& c, std::initializer_list<size_t> inputs) {
  for (const size_t i : inputs) require<Unsupported>(!c.has(i), "Fusee does not support its input {}", i);
}

/// Which keys each query may see, as flags that broadcast against [B, H, Q, K].
Value allowed_by(const Call& c, Value mask, Value q, const Dim& key_count, const Dim& past) {
  const Dim& batch = q.size(0);
  const Value keys = along(iota(c.builder(), key_count), 3, 4);
  if (mask.rank() == 1) {
    // Each sequence's end; or those and then the starts; or the ends and then offsets for packed sequences.
    const auto bound = [&](const Dim& first) { return along(cast(slice(mask, 0, first, batch), DType::kI64), 0, 4); };
    if (c.same(mask.size(0), 2 * batch)) return (keys < bound(0)) & (keys >= bound(batch));
    require<Unsupported>(c.same(mask.size(0), batch) || c.same(mask.size(0), 3 * batch + 2),
                         "Fusee does not support a mask of shape {}", to_string(mask.shape()));
    return keys < bound(0);
  }
  require<Unsupported>(mask.rank() <= 4 && mask.rank() >= 2, "Fusee does not support a mask of shape {}",
                       to_string(mask.shape()));
  // A mask of rank 4 is made for the longest sequence.
  if (mask.rank() == 4) mask = squeeze(slice(slice(c.with_size(mask, 1, 1), 2, past, q.size(2)), 3, 0, key_count), {1});
  // ONNX Runtime takes a mask of one column for none.
  if (mask.rank() == 2 && mask.size(1) == 1 && key_count != 1) return c.number(DType::kBool, 1);
  const Value flags = c.with_size(c.with_size(mask > 0, 0, batch), mask.rank() - 1, key_count);
  return mask.rank() == 2 ? unsqueeze(unsqueeze(flags, 1), 1) : unsqueeze(c.with_size(flags, 1, q.size(2)), 1);
}

/// q, k and v are [B, H, S, D], and the first `past` keys come from a cache.
Value attend(const Call& c, Value q, Value k, Value v, const Dim& past, Value mask, Value bias) {
  const double masked = c.real("mask_filter_value", -10000);
  const Value keys = along(iota(c.builder(), k.size(2)), 3, 4);
  if (mask) bias = plus(select(allowed_by(c, mask, q, k.size(2), past), c.number(q.dtype(), 0), masked), bias);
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

/// The attribute do_rotary: turns the first features of x[B, H, S, D] by the angles of the positions from `past` on.
Value rotated_by_position(const Call& c, Value x, const Dim& past) {
  constexpr double kBase = 10000;
  const int64_t width = c.integer("rotary_embedding_dim", 0) != 0 ? c.integer("rotary_embedding_dim") : fix(x.size(3));
  require(width >= 2 && width % 2 == 0 && c.at_most(width, x.size(3)), "rotary_embedding_dim does not fit a head");
  const Value rates = c.table(x.dtype(), {width / 2}, [&](int64_t i) {
    return std::pow(kBase, -2.0 * static_cast<double>(i) / static_cast<double>(width));
  });
  const Value angles = unsqueeze(cast(iota(c.builder(), x.size(2), past), x.dtype()), 1) * rates;
  return rotate(x, elementwise(ScalarOp::kCos, {angles}), elementwise(ScalarOp::kSin, {angles}), false);
}

/// `all` is the projection that holds the queries, keys and values side by side.
Results attend_to_projection(const Call& c, Value all, Value mask, Value cache, Value bias) {
  const Integers widths = c.list("qkv_hidden_sizes", 3, fix(all.size(2)) / 3);
  require<Unsupported>(!cache || !c.is_one("past_present_share_buffer"),
                       "Fusee does not support past_present_share_buffer");
  c.attribute("past_present_share_buffer");
  c.attribute("rotary_embedding_dim");
  require<Unsupported>(!cache || cache.rank() == 5, "its cache cannot have rank {}", cache ? cache.rank() : 0);
  const Dim past = cache ? cache.size(3) : 0;
  std::vector<Value> parts;
  Dim start = 0;
  for (const int64_t width : widths) {
    Value part = split_heads(slice(all, 2, std::exchange(start, start + width), width), c.integer("num_heads"));
    if (c.is_one("do_rotary") && parts.size() < 2) part = rotated_by_position(c, part, past);
    if (cache && !parts.empty())
      part = concat(std::array{squeeze(slice(cache, 0, std::ssize(parts) - 1, 1), {0}), part}, 2);
    parts.push_back(part);
  }
  return {attend(c, parts[0], parts[1], parts[2], past, mask, bias),
          c.wants(1) ? stack({parts[1], parts[2]}, 0) : Value()};
}

Results packed_attention(Call& c) {
  refuse_inputs(c, {6});
  const Value all = plus(multiply_matrices(c, c.ranked(0, 3, 3), c.ranked(1, 2, 2)), c.optional(2));
  return attend_to_projection(c, all, c.optional(3), c.optional(4), c.optional(5));
}

Results quantized_attention(Call& c) {
  const Value sums = multiply_codes(c, c.ranked(0, 3, 3), c.ranked(1, 2, 2), c.optional(6), c.optional(7));
  return attend_to_projection(c, cast(sums, c[2].dtype()) * (c[3] * c[4]) + c[2], c.optional(5), c.optional(8), {});
}

Results multi_head_attention(Call& c) {
  refuse_inputs(c, {8, 9});
  // [B, S, H, 3, D] holds all three, and [B, S, H, 2, D] the keys and values.
  for (size_t first = 0; first < 2; ++first) {
    if (!c.has(first) || c[first].rank() != 5) continue;
    const Value packed = c.with_size(c[first], 3, 3 - static_cast<int64_t>(first));
    c.items().resize(std::max<size_t>(c.count(), 3));
    for (size_t i = first; i < 3; ++i)
      c.items()[i] = merge_axes(squeeze(slice(packed, 3, static_cast<int64_t>(i - first), 1), {3}), 2);
  }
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

}  // namespace

Entries microsoft_attention_entries() {
  return {
      {"com.microsoft.Attention", kWide, packed_attention},
      {"com.microsoft.QAttention", kWide, quantized_attention},
      {"com.microsoft.MultiHeadAttention", kWide, multi_head_attention},
      {"com.microsoft.GroupQueryAttention", kPlain, grouped_query_attention},
      {"com.microsoft.RotaryEmbedding", kWide, rotary_embedding},
  };
}

}  // namespace fusee::onnx
