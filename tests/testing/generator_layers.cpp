// The steps of a random graph that look like the layers of a model.
#include <algorithm>
#include <cmath>

#include "graph/infer.h"
#include "ops/attention.h"
#include "ops/views.h"
#include "testing/generator.h"

namespace fusee::test {

using enum ScalarOp;

/// The block of quantised weights.
constexpr int64_t kBlock = 16;

Bounded Generator::softmax_step() {
  const Bounded x = tame(any_real(1), 8);
  const int axis = any_axes(x.value.rank())[0];
  const Value e = exp(x.value - fusee::reduce(ReduceKind::kMax, x.value, {axis}));
  const double roundings = 12 + 2 * x.bound + std::sqrt(largest(x.shape()[axis]));
  return {e / fusee::reduce(ReduceKind::kSum, e, {axis}), 1, 4 * x.error + roundings * epsilon(x.dtype())};
}

Bounded Generator::norm_step() {
  const Bounded x = tame(any_real(1), 4);
  const std::vector<int> axes = any_axes(x.value.rank());
  Dim count = 1;
  for (const int axis : axes) count *= x.shape()[axis];
  const auto mean = [&](Value y) {
    return fusee::reduce(ReduceKind::kSum, y, axes) / fusee::cast(size_value(builder_, count), x.dtype());
  };
  const Value centred = random_.chance(0.7) ? x.value - mean(x.value) : x.value;
  // Adding 1 to the variance keeps the quotient from magnifying errors.
  const Value normal = centred / sqrt(mean(centred * centred) + 1.0);
  const double bound = 2 * x.bound;
  const double centred_error = 2 * x.error + (4 + std::sqrt(largest(count))) * epsilon(x.dtype()) * (1 + x.bound);
  return epilogue({normal, bound, (2 + bound) * centred_error});
}

op::WindowAxis Generator::any_window(const Dim& size) {
  op::WindowAxis axis{random_.pick({1, 1, 2, 3, 3, 3, 5}), random_.pick({1, 1, 1, 2, 3}), random_.pick({1, 1, 1, 2}),
                      random_.pick({0, 0, 1, 1, 2}), random_.pick({0, 0, 1, 1, 3})};
  // A symbolic size of 0 may leave no positions, but not fewer.
  const int64_t needed = (axis.size - 1) * axis.dilation + (size.is_constant() ? 1 : 0);
  while (!provably_le(needed, (size.is_constant() ? size : 0) + axis.before + axis.after)) {
    (random_.chance(0.5) ? axis.before : axis.after) += 1;
  }
  return axis;
}

Bounded Generator::pool_step() {
  const Bounded x = any_real(2);
  const int rank = x.value.rank();
  const int spatial = random_.chance(0.7) ? 2 : 1;
  const int first = random_.below(rank - spatial + 1);
  std::vector<op::WindowAxis> window(rank);
  std::vector<Dim> before;
  std::vector<Dim> after;
  for (int axis = 0; axis < rank; ++axis) {
    if (axis >= first && axis < first + spatial) window[axis] = any_window(x.shape()[axis]);
    before.push_back(window[axis].before);
    after.push_back(window[axis].after);
  }
  const Bounded source = padded(x, before, after);
  const std::vector<Dim> strides = dense_strides(source.shape());
  op::View windows;
  for (int axis = 0; axis < rank; ++axis) {
    windows.shape.push_back(window_positions(x.shape()[axis], window[axis]));
    windows.strides.push_back(strides[axis] * window[axis].stride);
  }
  const Shape pooled = windows.shape;
  std::vector<int> axes;
  double count = 1;
  for (int axis = first; axis < first + spatial; ++axis) {
    axes.push_back(static_cast<int>(windows.shape.size()));
    windows.shape.emplace_back(window[axis].size);
    windows.strides.push_back(strides[axis] * window[axis].dilation);
    count *= static_cast<double>(window[axis].size);
  }
  const Bounded result = reduce(random_.pick({ReduceKind::kMax, ReduceKind::kSum}), view(source, windows), axes, count);
  return view(result, {pooled, dense_strides(pooled)});
}

Bounded Generator::matmul_step() {
  const Bounded x =
      random_.chance(0.5) ? any_real(2) : operand({any_wide_float(), any_shape(random_.pick({2, 2, 3, 4}))});
  Shape weights(x.shape().begin(), x.shape().end() - 2);
  weights.insert(weights.end(), {x.shape().back(), any_size()});
  if (!fits(weights)) weights.back() = random_.between(1, 3);
  if (!fits(weights)) return x;
  const bool fills_blocks = weights.size() == 2 && weights[0] != 0 && mod(weights[0], kBlock) == 0;
  if (x.dtype() == DType::kF32 && fills_blocks && random_.chance(0.5)) return quantized_product(x, weights[1]);
  return contraction(op::MatMul{}, x, weights, x.shape().back());
}

Bounded Generator::quantized_product(Bounded x, const Dim& columns) {
  x = tame(x, 4);
  const Dim blocks = floor_div(x.shape()[1], kBlock);
  const bool frozen = random_.chance(0.7);
  const Value codes = parameter({DType::kU8, {columns, blocks * (kBlock / 2)}}, {}, frozen).value;
  const Value scales = parameter({DType::kF32, {columns, blocks}}, {InputRule::Kind::kSmall}, frozen).value / 8.0;
  const Bounded w{transpose(builder_.add(op::Dequantize{4, kBlock}, {codes, scales}), 0, 1), 1};
  return epilogue(dot_products(builder_.add(op::MatMul{}, {x.value, w.value}), x, w, largest(x.shape()[1])));
}

Bounded Generator::conv_step() {
  Bounded x = any_real();
  const int64_t groups = random_.pick({1, 1, 1, 2, 3, 8, 19});
  if (x.value.rank() < 3 || x.value.rank() > 5 || !x.shape().back().is_constant() ||
      x.shape().back().constant() % groups != 0) {
    const int64_t channels = groups * (groups > 3 ? 1 : random_.pick({1, 1, 3, 4, 8, 17, 32}));
    Shape shape = any_shape(random_.pick({2, 3, 3, 3, 4}), channels);
    shape.emplace_back(channels);
    x = operand({any_wide_float(), shape});
  }
  op::Conv conv{.groups = groups, .skips_padding = random_.chance(0.3)};
  Shape weights;
  for (int axis = 1; axis + 1 < x.value.rank(); ++axis) {
    conv.window.push_back(any_window(x.shape()[axis]));
    weights.emplace_back(conv.window.back().size);
  }
  weights.push_back(floor_div(x.shape().back(), groups));
  const Dim terms = numel(weights);
  weights.emplace_back(groups * (groups > 3 ? random_.pick({1, 1, 2}) : random_.pick({1, 2, 5, 16, 23, 48})));
  return fits(weights) ? contraction(conv, x, weights, terms) : x;
}

Bounded Generator::contraction(const Op& op, Bounded x, const Shape& weights, const Dim& terms) {
  using enum InputRule::Kind;
  const Type type{x.dtype(), weights};
  x = tame(x, 4);
  if (x.exact() && random_.chance(0.3)) {
    // Sums of small whole numbers are exact. These weights are not frozen, so no later scale is folded into them.
    const Value whole = x.whole ? x.value : elementwise(kRound, {x.value * 2.0});
    const Value product = builder_.add(op, {whole, parameter(type, {kWhole}, false).value});
    return epilogue({product, 32 * largest(terms), 0, true});
  }
  const Bounded w = random_.chance(0.5) ? parameter(type, {kSmall}, true) : tame(operand(type), 4);
  return epilogue(dot_products(builder_.add(op, {x.value, w.value}), x, w, largest(terms)));
}

Bounded Generator::epilogue(Bounded x) {
  while (fits(x.shape()) && random_.chance(0.6)) {
    const int choice = random_.below(6);
    if (choice < 3) {
      const Bounded columns = parameter({x.dtype(), {x.shape().back()}}, {}, random_.chance(0.7));
      x = arithmetic(choice == 0 ? kMul : kAdd, x, columns);
    } else if (choice == 3) {
      x = arithmetic(kAdd, x, operand(x.value.type()));
    } else {
      x = choice == 4 ? arithmetic(kMax, x, number(x, 0)) : smooth(random_.pick({kTanh, kErf}), {x});
    }
  }
  return x;
}

Bounded Generator::attention_step() {
  const DType dtype = any_wide_float();
  const Dim batch = random_.chance(0.7) ? Dim(random_.between(1, 2)) : any_size();
  const int64_t groups = random_.between(1, 3);
  const int64_t heads = groups * random_.pick({1, 1, 2, 3});
  const Dim queries = any_size();
  const Dim keys = random_.chance(0.5) ? queries : any_size();
  const int64_t depth = random_.pick({1, 3, 8, 16, 20, 64});
  const int64_t width = random_.chance(0.6) ? depth : random_.pick({1, 5, 16, 33});
  const Shape scores{batch, heads, queries, keys};
  if (!fits(scores) || !fits({batch, heads, max(queries, keys), std::max(depth, width)})) return any_value();

  const Bounded q = tame(operand({dtype, {batch, queries, heads, depth}}), 4);
  const Bounded k = tame(operand({dtype, {batch, keys, groups, depth}}), 4);
  const Bounded v = tame(operand({dtype, {batch, keys, groups, width}}), 4);
  const op::Attention attention{random_.pick({1.0, 1.0, 2.0, -0.5}) / std::sqrt(depth), random_.chance(0.35)};
  std::vector operands{q.value, k.value, v.value};
  const Bounded products = dot_products(q.value, q, k, static_cast<double>(depth));
  double score_error = 2 * std::abs(attention.scale) * products.error;
  if (random_.chance(0.25)) {
    const Bounded bias = tame(operand({dtype, scores}), 4);
    operands.push_back(bias.value);
    score_error += bias.error + 4 * epsilon(dtype) * bias.bound;
  } else if (random_.chance(0.4)) {
    operands.push_back(select(operand({DType::kBool, scores}).value, number(q, 0).value, -kUnbounded));
  }
  const double roundings = 16 + std::sqrt(largest(keys));
  const double weight_error = 2 * score_error + roundings * epsilon(dtype);
  if (random_.chance(0.35))
    return trained_attention(attention, {q, k, v}, operands.size() > 3 ? operands[3] : Value(), weight_error);
  return epilogue({builder_.add(attention, operands), v.bound, v.error + std::max(v.bound, 1.0) * weight_error});
}

Bounded Generator::trained_attention(op::Attention attention, const std::array<Bounded, 3>& inputs, Value mask,
                                     double weight_error) {
  const auto& [q, k, v] = inputs;
  const auto heads_first = [](const Bounded& x) { return transpose(x.value, 1, 2); };
  ops::TrainedAttention x{attention, heads_first(q), heads_first(k), heads_first(v), mask};
  if (random_.chance(0.5)) {
    const Shape scores{x.query.size(0), x.query.size(1), x.query.size(2), x.key.size(2)};
    x.dropout = select(operand({DType::kBool, scores}).value, number(q, 1).value, 0);
  }
  const auto [result, log_totals] = ops::attention_with_log_totals(x);
  if (random_.chance(0.25)) return {result, v.bound, v.error + std::max(v.bound, 1.0) * weight_error};

  // Each gradient is a sum of weights times some of these. A key's weights sum to the queries that share it, at most.
  const Bounded given = tame(operand(result.type()), 4);
  const int which = random_.pick({0, 1, 2});
  const double weights = which == 0 ? 1 : largest(x.query.size(2) * floor_div(x.query.size(1), x.key.size(1)));
  double bound = std::max(weights, 1.0) * (which == 2 ? 1 : 2 * std::abs(attention.scale) * largest(x.value.size(3)));
  double relative_error = 3 * weight_error + summation_error(q.dtype(), weights, 1) / std::max(weights, 1.0);
  for (const Bounded& factor : which == 2 ? std::vector{given} : std::vector{given, v, which == 0 ? k : q}) {
    bound *= std::max(factor.bound, 1.0);
    relative_error += factor.error;
  }
  return {ops::attention_gradients(x, result, log_totals, given.value)[which], bound, bound * relative_error};
}

}  // namespace fusee::test
