// Attention, RotaryEmbedding and LinearAttention.
#include <cmath>

#include "import/onnx/table.h"
#include "ops/attention.h"
#include "ops/norms.h"

namespace fusee::onnx {
namespace {

using namespace ops;

double usual_scale(Value q) { return 1 / std::sqrt(static_cast<double>(fix(q.size(-1)))); }

/// The mask, extended to all the keys. A mask that is too short hides the remaining keys; before opset 24 it
/// broadcasts.
Value mask_for(const Call& c, const Dim& keys, DType dtype) {
  const bool flags = c.ranked(3, 0, 4).dtype() == DType::kBool;
  const Value mask = flags ? c[3] : cast(c[3], dtype);
  if (mask.rank() == 0) return mask;
  const int last = mask.rank() - 1;
  if (c.same(mask.size(last), keys)) return c.with_size(mask, last, keys);
  if (c.opset() < 24) return c.with_size(mask, last, 1);
  return padded_to(mask, last, keys, flags ? c.number(DType::kBool, 0) : c.number(dtype, -kInfinity));
}

/// The masks and bias that Attention adds to its scores, or an empty Value if there are none. The causal mask is
/// included only `with_causal`.
Value attention_bias(const Call& c, Value q, Value k, bool with_causal) {
  Value allowed;
  const auto demand = [&](Value condition) { allowed = allowed ? allowed & condition : condition; };
  Value bias;
  if (c.has(3)) (c[3].dtype() == DType::kBool ? allowed : bias) = mask_for(c, k.size(2), q.dtype());
  const Value keys = along(iota(c.builder(), k.size(2)), 3, 4);
  const Value lengths = along(c.optional(6), 0, 4);
  Value offset = lengths ? lengths - c.size(q.size(2)) : c.size(0);
  if (c.has(4)) offset = c.size(c[4].size(2));
  const Value behind = positions(q, 2) + offset - keys;
  if (with_causal) demand(behind >= 0);
  if (const int64_t left = c.integer("left_window_size", -1); left >= 0) demand(behind <= left);
  if (const int64_t right = c.integer("right_window_size", -1); right >= 0) demand(behind >= -right);
  if (lengths) demand(keys < lengths);
  return allowed ? select(allowed, bias ? bias : c.number(q.dtype(), 0), -kInfinity) : bias;
}

Results attend(Call& c) {
  const bool flat = c.ranked(0, 3, 4).rank() == 3;
  const auto heads = [&](size_t i, const char* count) {
    return flat ? split_heads(c[i], c.integer(count)) : c.ranked(i, 4, 4);
  };
  const auto with_past = [&](Value x, size_t i) { return c.has(i) ? concat(std::array{c[i], x}, 2) : x; };
  const Value q = heads(0, "q_num_heads");
  const Value k = with_past(heads(1, "kv_num_heads"), 4);
  const Value v = with_past(heads(2, "kv_num_heads"), 5);
  const double scale = c.attribute("scale") ? c.real("scale") : usual_scale(q);
  const double cap = c.real("softcap", 0);
  const auto shaped = [&](Value y) { return flat ? merge_heads(y) : y; };
  if (cap <= 0 && !c.wants(3)) {
    const bool plain = c.flag("is_causal") && !c.has(4) && !c.has(6);
    return {shaped(attention(q, k, v, attention_bias(c, q, k, c.flag("is_causal") && !plain), {scale, plain})), k, v};
  }
  const auto repeated = [&](Value x) { return repeat_each(x, 1, floor_div(q.size(1), max(x.size(1), 1))); };
  const Value scores = multiply_matrices(c, q, transpose(repeated(k), 2, 3)) * scale;
  const Value capped = cap > 0 ? tanh(scores / cap) * cap : scores;
  const Value bias = attention_bias(c, q, k, c.flag("is_causal"));
  const Value biased = bias ? capped + bias : capped;
  const Value weights = safe_softmax(biased, 3);
  return {shaped(multiply_matrices(c, weights, repeated(v))), k, v,
          std::array{scores, capped, biased, weights}.at(c.integer("qk_matmul_output_mode", 0))};
}

/// The values may have another dtype than the queries and keys.
Results attend_any_dtypes(Call& c) {
  const std::array dtypes{c[0].dtype(), c[1].dtype(), c[2].dtype(), c[0].dtype()};
  const DType common = dtypes[0] == DType::kF64 || dtypes[2] == DType::kF64 ? DType::kF64 : DType::kF32;
  for (Item& item : c.items()) {
    if (item.value && is_float(item.value.dtype())) item.value = cast(item.value, common);
  }
  Results results = attend(c);
  for (size_t i = 0; i < results.size(); ++i) results[i].value = cast(results[i].value, dtypes.at(i));
  return results;
}

Value rotary_embedding(const Call& c) {
  const bool flat = c.ranked(0, 3, 4).rank() == 3;
  const Value x = flat ? split_heads(c[0], c.integer("num_heads")) : c[0];
  const int64_t width = c.integer("rotary_embedding_dim", 0);
  const auto angles = [&](size_t i) {
    const Value table = c.has(3) ? take(c.ranked(i, 2, 2), 0, c.ranked(3, 2, 2)) : c.ranked(i, 3, 3);
    return unsqueeze(slice(table, 2, 0, floor_div(width != 0 ? width : x.size(3), 2)), 1);
  };
  const Value y = rotate(x, angles(1), angles(2), c.flag("interleaved"));
  return flat ? merge_heads(y) : y;
}

/// A recurrence over a state of [B, H, key width, value width], unrolled over time.
Results linear_attention(Call& c) {
  const std::string_view rule = c.choice("update_rule", {"gated_delta", "linear", "gated", "delta"});
  const int64_t key_heads = c.integer("kv_num_heads");
  const int64_t heads = c.integer("v_num_heads", 0) != 0 ? c.integer("v_num_heads") : key_heads;
  const auto unpacked = [&](size_t i, int64_t count) { return split_heads(cast(c[i], DType::kF32), count); };
  const Value keys = unpacked(1, key_heads);
  const Value k = repeat_each(keys, 1, heads / key_heads);
  const Value q = repeat_each(unpacked(0, c.integer("q_num_heads")), 1, heads / key_heads);
  const Value v = unpacked(2, heads);
  const double scale = attention_scale(c, q);
  const Value decay = rule.starts_with("gated") ? exp(unpacked(4, heads)) : Value();
  const Value beta = rule.ends_with("delta") ? unpacked(5, fix(c[5].size(-1))) : Value();
  Value state = c.has(3) ? cast(c.ranked(3, 4, 4), DType::kF32)
                         : broadcast_to(c.number(DType::kF32, 0), {v.size(0), heads, k.size(3), v.size(3)});

  std::vector<Value> outputs;
  std::vector<Value> states;
  for (Counter counter(c.builder()); std::ssize(outputs) < fix(q.size(2));) {
    c.translation().count_step();
    const Value time = counter.next();
    const auto column = [&](Value x) { return unsqueeze(take(x, 2, time), 3); };
    if (decay) state = state * column(decay);
    Value row = transpose(column(v), 2, 3);
    if (beta) row = column(beta) * (row - sum(state * column(k), {2}));
    state = states.emplace_back(state + column(k) * row);
    outputs.push_back(sum(repeat_each(state, 1, floor_div(q.size(1), heads)) * column(q), {2}) * scale);
  }
  const DType kept = c[c.has(3) ? 3 : 0].dtype();
  if (outputs.empty()) {
    return {broadcast_to(c.number(c[0].dtype(), 0), {q.size(0), 0, q.size(1) * v.size(3)}), cast(state, kept),
            cast(slice(unsqueeze(state, 1), 1, 0, 0), kept)};
  }
  return {cast(merge_heads(concat(outputs, 2)), c[0].dtype()), cast(state, kept), cast(stack(states, 1), kept)};
}

/// Attention whose scores and weights each go through a graph of the node's.
Value flex_attention(const Call& c) {
  const DType dtype = c.attribute("softmax_precision") ? dtype_of(c.integer("softmax_precision")) : widen(c[0]).dtype();
  const Value q = widen(c.ranked(0, 4, 4));
  const auto for_each_head = [&](size_t i) {
    const Value x = widen(c.ranked(i, 4, 4));
    return repeat_each(x, 1, floor_div(q.size(1), x.size(1)));
  };
  const auto modified = [&](Value x, std::string_view name) {
    const Value y = c.attribute(name) ? c.run(c.graph(name), {cast(x, dtype)}).at(0).value : x;
    require(y && y.rank() == 4, "its {} gives no tensor of rank 4", name);
    return cast(y, q.dtype());
  };
  const Value scores = multiply_matrices(c, q, transpose(for_each_head(1), 2, 3)) * c.real("scale", usual_scale(q));
  const Value weights = modified(softmax(modified(scores, "score_mod"), 3), "prob_mod");
  return cast(multiply_matrices(c, weights, for_each_head(2)), c[0].dtype());
}

}  // namespace

double attention_scale(const Call& c, Value q) { return c.real("scale", 0) != 0 ? c.real("scale") : usual_scale(q); }

Value split_heads(Value x, int64_t heads) {
  require(x.rank() == 3 && heads > 0 && fix(x.size(2)) % heads == 0, "{} cannot be split into {} heads",
          to_string(x.shape()), heads);
  return transpose(reshape(x, {x.size(0), x.size(1), heads, fix(x.size(2)) / heads}), 1, 2);
}

Value merge_heads(Value x) { return reshape(transpose(x, 1, 2), {x.size(0), x.size(2), x.size(1) * x.size(3)}); }

Value rotate(Value x, Value cosines, Value sines, bool interleaved) {
  const Dim& half = cosines.size(-1);
  const Value a = slice(x, 3, 0, half, interleaved ? 2 : 1);
  const Value b = slice(x, 3, interleaved ? 1 : half, half, interleaved ? 2 : 1);
  const Value turned = stack({cosines * a - sines * b, sines * a + cosines * b}, interleaved ? 4 : 3);
  const Value front = reshape(turned, {x.size(0), x.size(1), x.size(2), 2 * half});
  return x.size(3) == 2 * half ? front : concat(std::array{front, slice(x, 3, 2 * half, x.size(3) - 2 * half)}, 3);
}

Entries transformer_entries() {
  return {{"ai.onnx.preview.FlexAttention", kPlain, flex_attention},
          {"Attention", kPlain, attend_any_dtypes},
          {"RotaryEmbedding", kWide, rotary_embedding},
          {"LinearAttention", kPlain, linear_attention}};
}

}  // namespace fusee::onnx
