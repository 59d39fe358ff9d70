#include "ops/contractions.h"

#include <algorithm>
#include <limits>

#include "ops/indexing.h"
#include "ops/norms.h"
#include "ops/pooling.h"
#include "ops/reductions.h"
#include "ops/views.h"
#include "support/error.h"

namespace fusee::ops {
namespace {

constexpr double kMasked = -std::numeric_limits<double>::infinity();

Value split_groups(Value x, int axis, const Dim& groups) {
  return split_axis(x, axis, groups, floor_div(x.size(axis), groups));
}

/// Packs element i of the axis's first half and element i of its second half into one i32. Pairing adjacent elements
/// would need strided loads.
Value in_pairs(Value x, int axis) {
  const Dim half = ceil_div(x.size(axis), 2);
  const Value high = pad_with_zeros(slice(x, axis, half, x.size(axis) - half), axis, 0, 2 * half - x.size(axis));
  return (slice(x, axis, 0, half) & 0xffff) | elementwise(ScalarOp::kShl, high, 16);
}

/// Convolves operands that have their channels first. The result has its channels last.
Value convolved(Value x, Value weight, op::Conv conv) {
  require(x.rank() == std::ssize(conv.window) + 2 && weight.rank() == x.rank(),
          "ranks {} and {} do not fit a {}-d window", x.rank(), weight.rank(), conv.window.size());
  Axes weight_order = axis_range(2, x.rank());
  weight_order.insert(weight_order.end(), {1, 0});
  return x.builder().add(std::move(conv), {move_axes(x, 1, x.rank() - 1), permute(weight, weight_order)});
}

Value for_each_head(Value x, Value query) {
  return x.size(1) == query.size(1) ? x : repeat_each(x, 1, floor_div(query.size(1), x.size(1)));
}

Value attention_scores(Value query, Value key, Value mask, const op::Attention& options) {
  Value scores = matmul(query, transpose(for_each_head(key, query), 2, 3)) * options.scale;
  if (options.cap != 0) scores = tanh(scores / options.cap) * options.cap;
  if (options.causal) scores = select(positions(scores, 3) <= positions(scores, 2), scores, kMasked);
  return mask ? scores + mask : scores;
}

}  // namespace

Value matmul(Value a, Value b) {
  if (is_float(a.dtype())) return a.builder().add(op::MatMul{}, {a, b});
  const int inner = a.rank() - 1;
  return squeeze(sum(unsqueeze(a, inner + 1) * unsqueeze(b, inner - 1), {inner}), {inner});
}

Value short_matmul(Value a, Value b) {
  return a.builder().add(op::MatMul{.pairs = true}, {in_pairs(a, a.rank() - 1), in_pairs(b, b.rank() - 2)});
}

Value convolution(Value x, Value weight, Value bias, std::vector<op::WindowAxis> window, int64_t groups) {
  const Value y = convolved(x, weight, {std::move(window), groups});
  return move_axes(bias ? y + bias : y, y.rank() - 1, 1);
}

Value convolution_weight_gradient(Value x, Value gradient, const std::vector<op::WindowAxis>& window, int64_t groups) {
  const int count = x.rank() - 2;
  const Value patches = windows(x, {window, {gradient.shape().begin() + 2, gradient.shape().end()}}, 0);
  const Shape taps(patches.shape().end() - count, patches.shape().end());
  const Dim inputs = floor_div(x.size(1), groups);
  const Dim outputs = floor_div(gradient.size(1), groups);
  Shape shape{gradient.size(1)};
  shape.insert(shape.end(), taps.begin(), taps.end());
  shape.push_back(inputs);
  if (inputs == 1 && outputs == 1) {
    while (gradient.rank() < patches.rank()) gradient = unsqueeze(gradient, gradient.rank());
    Axes summed = axis_range(1, 2 + count);
    summed[0] = 0;
    return move_axes(reshape(sum(patches * gradient, summed), shape), count + 1, 1);
  }
  // Reshapes to [groups, rows, columns], with the channels innermost in the columns.
  const auto as_rows = [&](Value y, const Dim& channels, const Dim& columns) {
    const Dim rows = x.size(0) * numel(std::span(gradient.shape()).subspan(2));
    y = split_axis(move_axes(y, 1, y.rank() - 1), y.rank() - 1, groups, channels);
    return reshape(move_axes(y, y.rank() - 2, 0), {groups, rows, columns});
  };
  const Value product =
      matmul(transpose(as_rows(gradient, outputs, outputs), 1, 2), as_rows(patches, inputs, numel(taps) * inputs));
  return move_axes(reshape(product, shape), count + 1, 1);
}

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
  Value scores = attention_scores(query, key, mask, options);
  Value values = for_each_head(value, query);
  if (sinks) {
    const Value last = broadcast_to(along(sinks, 1, 4), {query.size(0), query.size(1), query.size(2), 1});
    scores = concat(std::array{scores, last}, 3);
    values = pad_with_zeros(values, 2, 0, 1);
  }
  const Value weights = options.plain_softmax ? softmax(scores, 3) : safe_softmax(scores, 3);
  return matmul(options.nan_guard ? select(not_equal(weights, weights), 0, weights) : weights, values);
}

Value mask_of_bounds(Value bounds, const Dim& keys, Value mask, DType dtype) {
  const auto bound = [&](int which) { return unsqueeze(slice(bounds, 2, which, 1), 1); };
  const Value places = iota(bounds.builder(), keys);
  return select((places >= bound(0)) & (places < bound(1)), mask ? mask : constant(bounds.builder(), dtype, 0.0),
                kMasked);
}

Value attention_log_sum_exp(Value query, Value key, Value mask, const op::Attention& options) {
  const Value total = squeeze(log_sum_exp(attention_scores(query, key, mask, options), {3}), {3});
  return select(equal(total, kMasked), 0, total);
}

std::array<Value, 3> attention_gradients(Value query, Value key, Value value, Value mask, const op::Attention& options,
                                         Value result, Value gradient) {
  const Value weights = safe_softmax(attention_scores(query, key, mask, options), 3);
  const Value of_weights = matmul(gradient, transpose(for_each_head(value, query), 2, 3));
  const Value of_scores = weights * (of_weights - sum(gradient * result, {3})) * options.scale;
  // The heads of a group are treated as more queries, so that the matmul sums over them too.
  const auto by_group = [&](Value left, Value right) {
    const auto rows = [&](Value x) { return merge_axes(split_groups(x, 1, key.size(1)), 2); };
    return matmul(transpose(rows(left), 2, 3), rows(right));
  };
  return {matmul(of_scores, for_each_head(key, query)), by_group(of_scores, query), by_group(weights, gradient)};
}

}  // namespace fusee::ops
