#include "ops/attention.h"

#include <limits>
#include <vector>

#include "ops/contractions.h"
#include "ops/indexing.h"
#include "ops/norms.h"
#include "ops/reductions.h"
#include "ops/views.h"

namespace fusee::ops {
namespace {

constexpr double kMasked = -std::numeric_limits<double>::infinity();

/// From heads first to the nodes' layout, or back.
Value swap_heads(Value x) { return transpose(x, 1, 2); }

Value for_each_head(Value x, Value query) {
  return x.size(1) == query.size(1) ? x : repeat_each(x, 1, floor_div(query.size(1), x.size(1)));
}

Value attention_scores(Value query, Value key, Value mask, const op::Attention& options) {
  Value scores = matmul(query, transpose(for_each_head(key, query), 2, 3)) * options.scale;
  if (options.cap != 0) scores = tanh(scores / options.cap) * options.cap;
  if (options.causal) scores = select(positions(scores, 3) <= positions(scores, 2), scores, kMasked);
  return mask ? scores + mask : scores;
}

/// The values, weighted by the softmax of the scores. The sinks and the dropout may be empty.
Value attend(Value scores, Value values, const op::Attention& options, Value sinks, Value dropout = {}) {
  if (sinks) {
    const Value last = broadcast_to(along(sinks, 1, 4), {scores.size(0), scores.size(1), scores.size(2), 1});
    scores = concat(std::array{scores, last}, 3);
    values = pad_with_zeros(values, 2, 0, 1);
  }
  Value weights = options.plain_softmax ? softmax(scores, 3) : safe_softmax(scores, 3);
  if (options.nan_guard) weights = select(not_equal(weights, weights), 0, weights);
  return matmul(dropout ? weights * dropout : weights, values);
}

/// The operands of either node: the first three, then `middle`, and then the mask and the dropout.
std::vector<Value> operands_of(const TrainedAttention& x, const std::vector<Value>& middle) {
  std::vector<Value> operands{swap_heads(x.query), swap_heads(x.key), swap_heads(x.value)};
  operands.insert(operands.end(), middle.begin(), middle.end());
  for (const Value term : {x.mask, x.dropout}) {
    if (term)
      operands.push_back(broadcast_to(term, {x.query.size(0), x.query.size(1), x.query.size(2), x.key.size(2)}));
  }
  return operands;
}

/// The part of a flat result that starts at `offset`, which it moves on.
Value take_part(Value flat, Dim& offset, const Shape& shape) {
  return view(flat, {shape, dense_strides(shape), std::exchange(offset, offset + numel(shape))});
}

Value flat_concat(std::vector<Value> parts) {
  for (Value& part : parts) part = reshape(part, {part.type().numel()});
  return concat(parts, 0);
}

}  // namespace

Value attention(Value query, Value key, Value value, Value mask, op::Attention options, Value bounds, Value sinks) {
  std::vector<Value> operands{transpose(query, 1, 2), transpose(key, 1, 2), transpose(value, 1, 2)};
  if (mask) operands.push_back(broadcast_to(mask, {query.size(0), query.size(1), query.size(2), key.size(2)}));
  options.bounded = static_cast<bool>(bounds);
  if (bounds) operands.push_back(bounds);
  options.sinks = static_cast<bool>(sinks);
  if (sinks) operands.push_back(sinks);
  return transpose(query.builder().add(options, operands), 1, 2);
}

Value attention_by_parts(Value query, Value key, Value value, Value mask, const op::Attention& options, Value sinks) {
  const Value scores = attention_scores(query, key, mask, options);
  return attend(scores, for_each_head(value, query), options, sinks);
}

Value mask_of_bounds(Value bounds, const Dim& keys, Value mask, DType dtype) {
  const auto bound = [&](int which) { return unsqueeze(slice(bounds, 2, which, 1), 1); };
  const Value places = iota(bounds.builder(), keys);
  return select((places >= bound(0)) & (places < bound(1)), mask ? mask : constant(bounds.builder(), dtype, 0.0),
                kMasked);
}

std::array<Value, 2> attention_with_log_totals(const TrainedAttention& x) {
  op::Attention options = x.options;
  options.dropout = static_cast<bool>(x.dropout);
  options.log_totals = true;
  const Value flat = x.query.builder().add(options, operands_of(x, {}));
  const Shape& q = x.query.shape();
  Dim offset = 0;
  return {swap_heads(take_part(flat, offset, {q[0], q[2], q[1], x.value.size(3)})),
          take_part(flat, offset, {q[0], q[1], q[2]})};
}

std::array<Value, 3> attention_gradients(const TrainedAttention& x, Value result, Value log_totals, Value gradient) {
  const op::AttentionGradient options{x.options.scale, x.options.causal, static_cast<bool>(x.dropout)};
  const Value along_results = squeeze(sum(gradient * result, {3}), {3});
  const Value flat = x.query.builder().add(options, operands_of(x, {swap_heads(gradient), log_totals, along_results}));
  const Dim& heads = x.query.size(1);
  Dim offset = 0;
  const auto gradient_for = [&](Value y) {
    const Value by_head = take_part(flat, offset, {y.size(0), y.size(2), heads, y.size(3)});
    if (y.size(1) == heads) return swap_heads(by_head);
    return swap_heads(squeeze(sum(split_axis(by_head, 2, y.size(1), floor_div(heads, y.size(1))), {3}), {3}));
  };
  return {gradient_for(x.query), gradient_for(x.key), gradient_for(x.value)};
}

Value by_parts(const op::Attention& attention, std::span<const Value> operands) {
  const DType dtype = operands[0].dtype();
  const Value query = swap_heads(operands[0]);
  const Value key = swap_heads(cast(operands[1], dtype));
  const Value value = swap_heads(cast(operands[2], dtype));
  Value mask = attention.has_mask(operands.size()) ? operands[3] : Value();
  if (attention.bounded)
    mask = mask_of_bounds(operands[attention.bounds_operand(operands.size())], key.size(2), mask, dtype);
  const Value sinks = attention.sinks ? operands[attention.sinks_operand(operands.size())] : Value();
  const Value dropout = attention.dropout ? operands.back() : Value();
  const Value scores = attention_scores(query, key, mask, attention);
  const Value result = swap_heads(attend(scores, for_each_head(value, query), attention, sinks, dropout));
  if (!attention.log_totals) return result;
  const Value log_totals = log_sum_exp(scores, {3});
  return flat_concat({result, select(equal(log_totals, kMasked), 0, log_totals)});
}

Value by_parts(const op::AttentionGradient& gradient, std::span<const Value> operands) {
  const Value query = swap_heads(operands[0]);
  const Value key = swap_heads(operands[1]);
  const Value given = swap_heads(operands[3]);
  const Value mask = gradient.has_mask(operands.size()) ? operands[op::AttentionGradient::kMask] : Value();
  const auto dropped = [&](Value x) { return gradient.dropout ? x * operands.back() : x; };
  const Value scores = attention_scores(query, key, mask, {gradient.scale, gradient.causal});
  const Value weights = exp(minimum(scores - unsqueeze(operands[4], 3), 0));
  const Value of_weights = dropped(matmul(given, transpose(for_each_head(swap_heads(operands[2]), query), 2, 3)));
  const Value of_scores = weights * (of_weights - unsqueeze(operands[5], 3)) * gradient.scale;
  return flat_concat({swap_heads(matmul(of_scores, for_each_head(key, query))),
                      swap_heads(matmul(transpose(of_scores, 2, 3), query)),
                      swap_heads(matmul(transpose(dropped(weights), 2, 3), given))});
}

}  // namespace fusee::ops
