// GroupQueryAttention, which ONNX Runtime's decoders use. Each sequence of a batch has its own length, in a key-value
// cache that may be longer.
#include "import/onnx/key_value_cache.h"
#include "import/onnx/table.h"
#include "ops/attention.h"
#include "ops/quantization.h"

namespace fusee::onnx {
namespace {

using namespace ops;

enum Input : uint8_t {
  kQuery,
  kKey,
  kValue,
  kPastKey,
  kPastValue,
  kLastPositions,
  kTotalLength,
  kCosines,
  kSines,
  kPositions,
  kBias,
  kSinks,
};

/// Each is [B, heads, S, D].
std::array<Value, 3> query_key_value(const Call& c) {
  const int64_t heads = c.list("num_heads", 1, 0)[0];
  const int64_t groups = c.list("kv_num_heads", 1, 0)[0];
  require<Unsupported>(groups >= 1 && heads >= 1 && heads % groups == 0, "kv_num_heads must divide num_heads");
  const Value q = c.ranked(kQuery, 3, 3);
  if (c.has(kKey)) {
    const auto fitted = [&](Input i) {
      return split_heads(c.with_size(c.with_size(c.ranked(i, 3, 3), 0, q.size(0)), 1, q.size(1)), groups);
    };
    return {split_heads(q, heads), fitted(kKey), fitted(kValue)};
  }
  const Value all = split_heads(q, heads + 2 * groups);
  return {slice(all, 1, 0, heads), slice(all, 1, heads, groups), slice(all, 1, heads + groups, groups)};
}

/// Applies the rotary embedding. `places` is [B, S], and holds each token's position in its sequence.
Value apply_rotary(const Call& c, Value x, Value places) {
  if (c.has(kPositions)) {
    const Value given = c.with_size(c.with_size(c.ranked(kPositions, 2, 2), 0, x.size(0)), 1, x.size(2));
    // For the first prompt, positions count up from the first of the given ones.
    const Value first_prompt = equal(c.size(c.dims(kTotalLength).at(0)), c.size(x.size(2)));
    places = select(first_prompt, slice(slice(given, 0, 0, 1), 1, 0, 1) + places, given);
  }
  const auto angles = [&](Input i) { return unsqueeze(take(c.ranked(i, 2, 2), 0, places), 1); };
  c.require_at_most(2 * c.ranked(kCosines, 2, 2).size(1), x.size(3), "the tables of angles are wider than a head");
  return rotate(x, angles(kCosines), angles(kSines), c.is_one("rotary_interleaved"));
}

/// For each token at `places`, its first key and the end of its keys, as [B, S, 2]. `lengths` is [B, 1].
Value bounds_of(const Call& c, Value places, Value lengths) {
  const bool causal = c.flag("causal", true);
  const int64_t window = c.integer("local_window_size", -1);
  require<Unsupported>(causal || window < 0, "Fusee does not support a local window without a causal mask");
  const Value first = window < 0 ? constant_like(places, 0) : places + 1 - window;
  return stack({first, causal ? minimum(places + 1, lengths) : broadcast_to(lengths, places.shape())}, 2);
}

/// What the node adds to the scores, with a column for each of `length` positions. Empty if there is nothing.
Value bias_of(const Call& c, Value q, const Dim& length) {
  if (!c.has(kBias)) return {};
  Value bias = c.with_size(c.ranked(kBias, 4, 4), 2, q.size(2));
  c.require_at_most(bias.size(3), length, "its bias is longer than its cache");
  for (const int axis : {0, 1}) {
    if (bias.size(axis) != q.size(axis)) bias = c.with_size(bias, axis, c.same(bias.size(axis), 1) ? 1 : q.size(axis));
  }
  return padded_to(bias, 3, length, c.number(bias.dtype(), 0));
}

/// The keys and values have the dtype of the cache.
Value attend(const Call& c, Value q, Value k, Value v, Value bias, Value bounds) {
  Value sinks = c.is_one("smooth_softmax") ? broadcast_to(c.number(q.dtype(), 0), {q.size(1)}) : Value();
  if (c.has(kSinks)) sinks = c.with_size(c.ranked(kSinks, 1, 1), 0, q.size(1));
  const op::Attention options{.scale = attention_scale(c, q), .cap = std::max(c.real("softcap", 0), 0.0)};
  return attention(q, widen(k), widen(v), bias, options, bounds, sinks);
}

/// The new tokens of a call. `k` and `v` have the dtype of the cache.
struct Tokens {
  Value q;
  Value k;
  Value v;
  Value places;   ///< [B, S]: each token's position in its sequence.
  Value lengths;  ///< [B, 1]: the length of each sequence after the call.
};

/// The attention, and then the keys and the values of the cache.
using Attended = std::array<Value, 3>;

Attended with_whole_cache(const Call& c, const Tokens& x, const Dim& capacity) {
  const auto past = [&](Input i) { return c.has(i) ? c.ranked(i, 4, 4) : Value(); };
  const Value k = appended(c, past(kPastKey), x.k, x.places, capacity);
  const Value v = appended(c, past(kPastValue), x.v, x.places, capacity);
  return {attend(c, x.q, k, v, bias_of(c, x.q, capacity), bounds_of(c, x.places, x.lengths)), k, v};
}

/// A call that evicts attends over the staged rows, and any other over the cache itself. So of the two attentions, one
/// has no queries.
Attended with_windowed_cache(const Call& c, const Tokens& x, const Dim& longest) {
  require(c.has(kPastKey) && c.has(kPastValue), "sliding_window_cache needs the inputs past_key and past_value");
  const Value past_keys = fitted_cache(c, c.ranked(kPastKey, 4, 4), x.k);
  const Window window(c, past_keys.size(2), x.places, x.lengths, longest);
  const Window::Rows k = window.update(past_keys, x.k);
  const Value past_values = c.with_size(c.ranked(kPastValue, 4, 4), 2, past_keys.size(2));
  const Window::Rows v = window.update(fitted_cache(c, past_values, x.v), x.v);
  const Value bounds = bounds_of(c, x.places, x.lengths) - unsqueeze(window.first_position(), 2);
  const Value bias = bias_of(c, x.q, longest);
  const auto over = [&](Value keys, Value values, const Dim& queries) {
    const Value columns = bias ? window.columns_of(slice(bias, 2, 0, queries), keys.size(2)) : Value();
    return attend(c, slice(x.q, 2, 0, queries), keys, values, columns, slice(bounds, 1, 0, queries));
  };
  const Dim staged = x.q.size(2) * window.evicts();
  const std::array parts{over(k.staged, v.staged, staged), over(k.cache, v.cache, x.q.size(2) - staged)};
  return {concat(parts, 2), k.cache, v.cache};
}

}  // namespace

Results grouped_query_attention(Call& c) {
  for (size_t i = kSinks + 1; i < c.count(); ++i)
    require<Unsupported>(!c.has(i), "Fusee does not support its input {}", i);
  c.choice("k_quant_type", {"NONE"});
  c.choice("v_quant_type", {"NONE"});
  // Mark these two as read: they matter only with inputs that are refused or absent.
  c.attribute("qk_norm_epsilon");
  c.attribute("rotary_interleaved");

  // The cache keeps its dtype, and all else is computed in f32.
  const DType dtype = c[kQuery].dtype();
  for (size_t i = 0; i < c.count(); ++i) {
    if (i != kPastKey && i != kPastValue) c.items()[i].value = widen(c.item(i).value);
  }
  auto [q, k, v] = query_key_value(c);
  const bool is_windowed = c.is_one("sliding_window_cache");
  Dim capacity = c.dims(kTotalLength).at(0);
  c.insist_at_most(q.size(2), capacity, "total_sequence_length is less than the query's length");
  if (c.has(kPastKey) && !is_windowed) capacity = max(capacity, c.ranked(kPastKey, 4, 4).size(2));

  // The gather gives last + 1, and raises an IndexError for a position outside the cache.
  const Value last = c.with_size(reshape(c[kLastPositions], {c[kLastPositions].type().numel()}), 0, q.size(0));
  const Value lengths = take(iota(c.builder(), capacity, 1), 0, last);
  // The first prompt is padded on the right, so a sequence may be shorter than the query.
  const Value cached = maximum(lengths - c.size(q.size(2)), 0);
  const Value places = unsqueeze(cached, 1) + unsqueeze(iota(c.builder(), q.size(2)), 0);
  if (c.is_one("do_rotary")) {
    q = apply_rotary(c, q, places);
    k = apply_rotary(c, k, places);
  }
  const Tokens tokens{q, cast(k, dtype), cast(v, dtype), places, unsqueeze(lengths, 1)};
  const auto [result, keys, values] = (is_windowed ? with_windowed_cache : with_whole_cache)(c, tokens, capacity);
  return {round_if_stored(merge_heads(result), dtype), keys, values};
}

}  // namespace fusee::onnx
