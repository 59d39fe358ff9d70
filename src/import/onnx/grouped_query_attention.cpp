// GroupQueryAttention, which ONNX Runtime's decoders use. Each sequence of a batch has its own length, in a key-value
// cache that may be longer.
#include "import/onnx/table.h"
#include "ops/norms.h"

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

/// A cache of `capacity` rows. For each sequence it holds the first `cached` rows of `past`, then `fresh`, then zeros.
Value appended(const Call& c, Value past, Value fresh, Value cached, const Dim& capacity) {
  const Value zero = c.number(fresh.dtype(), 0);
  const Dim& length = fresh.size(2);
  const Value row = unsqueeze(iota(c.builder(), capacity), 0) - unsqueeze(cached, 1);
  const std::array indices{positions(row, 0), select((row >= 0) & (row < c.size(length)), row, c.size(length))};
  const Value placed = transpose(take(padded_to(fresh, 2, length + 1, zero), {0, 2}, indices, 0, false), 1, 2);
  if (!past) return placed;
  past = padded_to(c.with_size(past, 0, fresh.size(0)), 2, capacity, zero);
  return select(positions(placed, 2) < along(cached, 0, 4), past, placed);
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
  require(c.at_most(2 * c.ranked(kCosines, 2, 2).size(1), x.size(3)), "the tables of angles are wider than a head");
  return rotate(x, angles(kCosines), angles(kSines), c.is_one("rotary_interleaved"));
}

/// The mask and bias to add to the scores. The query positions `places` are [B, 1, S, 1], and `lengths` is [B, 1, 1,
/// 1].
Value bias_of(const Call& c, Value k, Value places, Value lengths) {
  const Value keys = along(iota(c.builder(), k.size(2)), 3, 4);
  Value allowed = keys < lengths;
  if (c.flag("causal", true)) allowed = allowed & (keys <= places);
  if (const int64_t window = c.integer("local_window_size", -1); window >= 0) {
    require<Unsupported>(c.flag("causal", true), "Fusee does not support a local window without a causal mask");
    allowed = allowed & (places - keys < window);
  }
  Value bias = c.number(k.dtype(), 0);
  if (c.has(kBias)) {
    const Value given = c.with_size(c.ranked(kBias, 4, 4), 2, places.size(2));
    require(c.at_most(given.size(3), k.size(2)), "its bias is longer than its cache");
    bias = padded_to(given, 3, k.size(2), bias);
  }
  std::array terms{allowed, bias};
  c.align(terms);
  return select(terms[0], terms[1], -kInfinity);
}

Value attend(const Call& c, Value q, Value k, Value v, Value bias) {
  if (c.is_one("smooth_softmax") || c.has(kSinks)) {
    // A sink is the score of one more key, whose value is zero.
    const Value zero = c.number(q.dtype(), 0);
    const Value sinks = c.has(kSinks) ? along(c.ranked(kSinks, 1, 1), 1, 4) : zero;
    const Dim keys = k.size(2);
    bias = padded_to(bias, 3, keys + 1, zero);
    bias = select(positions(bias, 3) < c.size(keys), bias, sinks);
    k = padded_to(k, 2, keys + 1, zero);
    v = padded_to(v, 2, keys + 1, zero);
  }
  const double scale = attention_scale(c, q);
  const double cap = c.real("softcap", 0);
  if (cap <= 0) return attention(q, k, v, bias, {.scale = scale});
  const auto repeated = [&](Value x) { return repeat_each(x, 1, floor_div(q.size(1), x.size(1))); };
  const Value scores = tanh(multiply_matrices(c, q, transpose(repeated(k), 2, 3)) * scale / cap) * cap;
  return multiply_matrices(c, safe_softmax(scores + bias, 3), repeated(v));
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

  auto [q, k, v] = query_key_value(c);
  const auto past = [&](Input i) { return c.has(i) ? c.ranked(i, 4, 4) : Value(); };
  Dim capacity = c.dims(kTotalLength).at(0);
  require(c.at_most(q.size(2), capacity), "total_sequence_length is less than the query's length");
  if (c.has(kPastKey) && !c.at_most(past(kPastKey).size(2), capacity)) capacity = past(kPastKey).size(2);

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
  k = appended(c, past(kPastKey), k, cached, capacity);
  v = appended(c, past(kPastValue), v, cached, capacity);
  const Value bias = bias_of(c, k, unsqueeze(unsqueeze(places, 1), 3), along(lengths, 0, 4));
  return {merge_heads(attend(c, q, k, v, bias)), k, v};
}

}  // namespace fusee::onnx
