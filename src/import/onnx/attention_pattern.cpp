// Exporters spell attention as two products around a softmax, with scales, a mask and a guard against NaN in between.
// One attention node stands for those ops only where it gives what they give, NaN and infinity included.
#include "import/onnx/table.h"
#include "ops/contractions.h"

namespace fusee::onnx {
namespace {

using enum ScalarOp;

bool casts_floats(Value x) { return x.node().is(kCast) && is_float(x.dtype()) && is_float(x.operand(0).dtype()); }

/// x, without the casts between floats above it, but for one with which the file asks for rounding.
Value unrounded(const Call& c, Value x) {
  while (casts_floats(x) && !c.translation().roundings().contains(x.id())) x = x.operand(0);
  return x;
}

/// A constant near enough to 1 that to multiply by it later decides no overflow.
std::optional<double> factor_of(const Call& c, Value x) {
  constexpr double kLargest = 1024;
  if (x.node().is<op::View>()) x = x.operand(0);
  const std::optional<Scalar> known = constant_value(unrounded(c, x));
  const double* real = known ? std::get_if<double>(&*known) : nullptr;
  return real && *real >= 1 / kLargest && *real <= kLargest ? std::optional(*real) : std::nullopt;
}

/// Takes constant factors off x, also from under a view, and into `scale`.
Value unscaled(const Call& c, Value x, double& scale) {
  const Value inner = x.node().is<op::View>() ? x.operand(0) : x;
  const Value product = unrounded(c, inner);
  for (int side = 0; side < 2 && (product.node().is(kMul) || product.node().is(kDiv)); ++side) {
    const std::optional<double> factor = factor_of(c, product.operand(1 - side));
    if (!factor || (side == 1 && product.node().is(kDiv))) continue;
    scale *= product.node().is(kMul) ? *factor : 1 / *factor;
    const Value rest = cast(product.operand(side), x.dtype());
    return inner.id() == x.id() ? rest : view(rest, *x.node().as<op::View>());
  }
  return x;
}

/// The scores are scale * product + mask.
struct Scores {
  Value product;
  Value mask;
  double scale = 1;
};

std::optional<Scores> parse_scores(const Call& c, Value x, int steps_left) {
  x = unrounded(c, x);
  if (x.node().is<op::MatMul>()) return Scores{x};
  if (steps_left == 0) return std::nullopt;
  if (x.node().is(kAdd)) {
    for (int side = 0; side < 2; ++side) {
      std::optional<Scores> scores = parse_scores(c, x.operand(side), steps_left - 1);
      if (!scores || scores->product.dtype() != x.dtype()) continue;
      scores->mask = scores->mask ? scores->mask + x.operand(1 - side) : x.operand(1 - side);
      return scores;
    }
    return std::nullopt;
  }
  double scale = 1;
  const Value rest = x.node().is<op::View>() ? x : unscaled(c, x, scale);
  std::optional<Scores> scores = rest.id() == x.id() ? std::nullopt : parse_scores(c, rest, steps_left - 1);
  if (!scores || scores->mask) return std::nullopt;
  scores->scale *= scale;
  return scores;
}

/// The weights of the values are select(dropped, 0, select(is_nan(softmax), 0, softmax)). Either select may be absent.
struct Weights {
  Value softmax;
  bool nan_guard = false;
  Value dropped;  ///< One flag for each row.
};

bool selects_zero(Value x) { return x.node().is(kSelect) && constant_value(x.operand(1)) == Scalar(0.0); }

Weights parse_weights(const Call& c, Value given) {
  // Weights lie in [0, 1], so to round them to the type of the result changes no more than its last bits.
  const auto uncast = [&](Value x) {
    x = unrounded(c, x);
    while (casts_floats(x) && x.dtype() == given.dtype()) x = unrounded(c, x.operand(0));
    return x;
  };
  Weights weights{uncast(given)};
  Value& p = weights.softmax;
  if (selects_zero(p) && p.rank() > 0 && p.type().numel() != 0) {
    const auto* flags = p.operand(0).node().as<op::View>();
    if (flags && flags->strides.back() == 0) {
      op::View rows = *flags;
      rows.shape.back() = 1;
      weights.dropped = view(p.operand(0).operand(0), rows);
      p = uncast(p.operand(2));
    }
  }
  if (selects_zero(p) && p.operand(0).node().is(kNe)) {
    const Value test = p.operand(0);
    const Value guarded = uncast(p.operand(2));
    weights.nan_guard = test.operand(0).id() == test.operand(1).id() && bare(test.operand(0)).id() == guarded.id();
    if (weights.nan_guard) p = guarded;
  }
  return weights;
}

}  // namespace

Value bare(Value x) {
  while (casts_floats(x)) x = x.operand(0);
  return x;
}

Value recognise_attention(const Call& c, Value probabilities, Value v) {
  constexpr int kMostSteps = 4;
  const auto& softmaxes = c.translation().softmaxes();
  const auto [p, nan_guard, dropped] = parse_weights(c, probabilities);
  auto found = softmaxes.find(p.id());
  if (found == softmaxes.end()) found = softmaxes.find(cast(p, probabilities.dtype()).id());
  if (found == softmaxes.end() || v.rank() != p.rank() || (p.rank() != 3 && p.rank() != 4)) return {};
  v = ops::widen(v);
  std::optional<Scores> scores = parse_scores(c, found->second, kMostSteps);
  if (!scores || scores->product.shape() != p.shape() || scores->product.dtype() != v.dtype()) return {};
  const int last = p.rank() - 1;
  if (!std::equal(p.shape().begin(), p.shape().end() - 2, v.shape().begin()) || v.size(-2) != p.size(last)) return {};

  const auto with_heads = [&](Value x) { return x && x.rank() == 3 ? ops::unsqueeze(x, 0) : x; };
  const Value q = unscaled(c, scores->product.operand(0), scores->scale);
  const Value k = transpose(unscaled(c, scores->product.operand(1), scores->scale), last - 1, last);
  const Value result = ops::attention(with_heads(q), with_heads(k), with_heads(v), scores->mask,
                                      {.scale = scores->scale, .plain_softmax = true, .nan_guard = nan_guard});
  const Value shaped = p.rank() == 3 ? ops::squeeze(result, {0}) : result;
  // A weight of 0 times a value that is not finite is NaN.
  return dropped ? select(dropped, ops::sum(v * 0, {last - 1}), shaped) : shaped;
}

}  // namespace fusee::onnx
