// GroupQueryAttention, which ONNX Runtime's decoders use. Each sequence of a batch has its own length, in a key-value
// cache that may be longer.
#include "import/onnx/table.h"
#include "ops/norms.h"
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

/// A cache of `capacity` rows and of `dtype`. For each sequence it holds the rows of `past` before its `places`, then
/// `fresh` at those, then zeros.
Value appended(const Call& c, Value past, Value fresh, Value places, const Dim& capacity, DType dtype) {
  const Value zero = c.number(dtype, 0);
  const Shape shape{fresh.size(0), fresh.size(1), capacity, fresh.size(3)};
  if (past) {
    require(past.dtype() == dtype, "its cache is {}, and its query {}", to_string(past.dtype()), to_string(dtype));
    for (const int axis : {0, 1, 3}) {
      c.translation().assumptions().make_same(past.size(axis), shape[axis]);
      const std::string failure = fmt::format("axis {} of an attention's cache must have the size {}", axis,
                                              to_string(shape[axis], names_of(c.builder().symbols())));
      c.insist_at_most(past.size(axis), shape[axis], failure);
      c.insist_at_most(shape[axis], past.size(axis), failure);
      past = c.with_size(past, axis, shape[axis]);
    }
  }
  const Value base = past ? padded_to(past, 2, capacity, zero) : broadcast_to(zero, shape);
  const Value index = broadcast_to(unsqueeze(places, 1), {shape[0], shape[1], fresh.size(2)});
  const std::array operands{merge_axes(base, 0), unsqueeze(merge_axes(index, 0), 2), merge_axes(cast(fresh, dtype), 0)};
  return reshape(c.builder().add(op::Scatter{.clears_to = capacity}, operands), shape);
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

/// For each token at `places`, its first key and the end of its keys, as [B, S, 2]. `lengths` is [B, 1].
Value bounds_of(const Call& c, Value places, Value lengths) {
  const bool causal = c.flag("causal", true);
  const int64_t window = c.integer("local_window_size", -1);
  require<Unsupported>(causal || window < 0, "Fusee does not support a local window without a causal mask");
  const Value first = window < 0 ? constant_like(places, 0) : places + 1 - window;
  return stack({first, causal ? minimum(places + 1, lengths) : broadcast_to(lengths, places.shape())}, 2);
}

/// What the node adds to the scores. Empty if there is nothing.
Value bias_of(const Call& c, Value q, Value k) {
  if (!c.has(kBias)) return {};
  Value bias = c.with_size(c.ranked(kBias, 4, 4), 2, q.size(2));
  require(c.at_most(bias.size(3), k.size(2)), "its bias is longer than its cache");
  for (const int axis : {0, 1}) {
    if (bias.size(axis) != q.size(axis)) bias = c.with_size(bias, axis, c.same(bias.size(axis), 1) ? 1 : q.size(axis));
  }
  return padded_to(bias, 3, k.size(2), c.number(bias.dtype(), 0));
}

Value attend(const Call& c, Value q, Value k, Value v, Value bounds) {
  const double scale = attention_scale(c, q);
  const double cap = c.real("softcap", 0);
  const bool has_sinks = c.is_one("smooth_softmax") || c.has(kSinks);
  Value bias = bias_of(c, q, k);
  if (cap <= 0 && !has_sinks) return attention(q, k, v, bias, {.scale = scale}, bounds);

  const auto bound = [&](int which) { return unsqueeze(slice(bounds, 2, which, 1), 1); };
  const Value places = iota(c.builder(), k.size(2));
  bias = select((places >= bound(0)) & (places < bound(1)), bias ? bias : c.number(q.dtype(), 0), -kInfinity);
  if (has_sinks) {
    // A sink is the score of one more key, whose value is zero.
    const Value zero = c.number(q.dtype(), 0);
    const Value sinks = c.has(kSinks) ? along(c.ranked(kSinks, 1, 1), 1, 4) : zero;
    const Dim keys = k.size(2);
    bias = padded_to(bias, 3, keys + 1, zero);
    bias = select(positions(bias, 3) < c.size(keys), bias, sinks);
    k = padded_to(k, 2, keys + 1, zero);
    v = padded_to(v, 2, keys + 1, zero);
  }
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

  // The cache keeps its dtype, and all else is computed in f32.
  const DType dtype = c[kQuery].dtype();
  for (size_t i = 0; i < c.count(); ++i) {
    if (i != kPastKey && i != kPastValue) c.items()[i].value = widen(c.item(i).value);
  }
  auto [q, k, v] = query_key_value(c);
  const auto past = [&](Input i) { return c.has(i) ? c.ranked(i, 4, 4) : Value(); };
  Dim capacity = c.dims(kTotalLength).at(0);
  c.insist_at_most(q.size(2), capacity, "total_sequence_length is less than the query's length");
  if (c.has(kPastKey)) capacity = max(capacity, past(kPastKey).size(2));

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
  k = appended(c, past(kPastKey), k, places, capacity, dtype);
  v = appended(c, past(kPastValue), v, places, capacity, dtype);
  const Value result = attend(c, q, widen(k), widen(v), bounds_of(c, places, unsqueeze(lengths, 1)));
  return {round_if_stored(merge_heads(result), dtype), k, v};
}

}  // namespace fusee::onnx
