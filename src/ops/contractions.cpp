#include "ops/contractions.h"

#include <limits>

#include "ops/indexing.h"
#include "ops/reductions.h"
#include "ops/views.h"
#include "support/error.h"

namespace fusee::ops {

Value matmul(Value a, Value b) {
  if (is_float(a.dtype())) return a.builder().add(op::MatMul{}, {a, b});
  const int inner = a.rank() - 1;
  return squeeze(sum(unsqueeze(a, inner + 1) * unsqueeze(b, inner - 1), {inner}), {inner});
}

Value convolution(Value x, Value weight, Value bias, std::vector<op::WindowAxis> window, int64_t groups) {
  require(x.rank() == std::ssize(window) + 2 && weight.rank() == x.rank(), "ranks {} and {} do not fit a {}-d window",
          x.rank(), weight.rank(), window.size());
  const int last = x.rank() - 1;
  Axes weight_order = axis_range(2, x.rank());
  weight_order.insert(weight_order.end(), {1, 0});
  const Value y =
      x.builder().add(op::Conv{std::move(window), groups}, {move_axes(x, 1, last), permute(weight, weight_order)});
  return move_axes(bias ? y + bias : y, last, 1);
}

// An ordinary convolution, by the mirrored filter, of the input with zeros between its elements.
Value transposed_convolution(Value x, Value weight, Value bias, std::vector<op::WindowAxis> window, int64_t groups) {
  require(x.rank() == std::ssize(window) + 2 && weight.rank() == x.rank() && groups > 0,
          "ranks {} and {} do not fit a {}-d window in {} groups", x.rank(), weight.rank(), window.size(), groups);
  const Value zero = constant(x.builder(), x.dtype(), 0);
  std::vector<Dim> before(x.rank());
  std::vector<Dim> after(x.rank());
  for (int at = 2; at < x.rank(); ++at) {
    op::WindowAxis& axis = window[at - 2];
    const Dim reach = Dim(axis.size - 1) * axis.dilation + 1;
    Shape spread = x.shape();
    spread[at] *= axis.stride;
    std::vector<Dim> gaps(x.rank() + 1);
    gaps[at + 1] = Dim(axis.stride) - 1;
    x = reshape(pad(unsqueeze(x, at + 1), std::vector<Dim>(gaps.size()), gaps, zero), spread);
    before[at] = reach - 1 - axis.before;
    after[at] = reach - axis.after - axis.stride;
    axis = {.size = axis.size, .dilation = axis.dilation};
  }
  Shape shape = weight.shape();
  shape[0] = floor_div(shape[0], groups);
  shape.insert(shape.begin(), groups);
  const Value swapped = transpose(reshape(flip(weight, axis_range(2, x.rank())), shape), 1, 2);
  shape = Shape(swapped.shape().begin() + 1, swapped.shape().end());
  shape[0] *= groups;
  return convolution(pad_constant(x, before, after, zero), reshape(swapped, shape), bias, window, groups);
}

Value attention(Value query, Value key, Value value, Value mask, const op::Attention& options) {
  std::vector<Value> operands{transpose(query, 1, 2), transpose(key, 1, 2), transpose(value, 1, 2)};
  if (mask) operands.push_back(broadcast_to(mask, {query.size(0), query.size(1), query.size(2), key.size(2)}));
  return transpose(query.builder().add(options, operands), 1, 2);
}

Value attention_log_sum_exp(Value query, Value key, Value mask, const op::Attention& options) {
  constexpr double kMasked = -std::numeric_limits<double>::infinity();
  if (key.size(1) != query.size(1)) key = repeat_each(key, 1, floor_div(query.size(1), key.size(1)));
  Value scores = matmul(query, transpose(key, 2, 3)) * options.scale;
  if (options.causal) scores = select(positions(scores, 3) <= positions(scores, 2), scores, kMasked);
  const Value total = squeeze(log_sum_exp(mask ? scores + mask : scores, {3}), {3});
  return select(equal(total, kMasked), 0, total);
}

}  // namespace fusee::ops
