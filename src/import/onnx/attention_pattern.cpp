// Exporters spell attention as two products around a softmax, with scales, a mask and a guard against NaN in between.
#include "import/onnx/table.h"
#include "ops/contractions.h"

namespace fusee::onnx {
namespace {

using enum ScalarOp;

std::optional<double> factor_of(Value x) {
  const std::optional<Scalar> known = constant_value(x);
  const double* real = known ? std::get_if<double>(&*known) : nullptr;
  return real && *real > 0 && *real < kInfinity ? std::optional(*real) : std::nullopt;
}

/// Takes constant factors off x, also from under a view, and into `scale`.
Value unscaled(Value x, double& scale) {
  const Value inner = x.node().is<op::View>() ? x.operand(0) : x;
  const Value product = bare(inner);
  for (int side = 0; side < 2 && (product.node().is(kMul) || product.node().is(kDiv)); ++side) {
    const std::optional<double> factor = factor_of(product.operand(1 - side));
    if (!factor || (side == 1 && product.node().is(kDiv))) continue;
    scale *= product.node().is(kMul) ? *factor : 1 / *factor;
    const Value rest = cast(product.operand(side), x.dtype());
    return inner.id() == x.id() ? rest : view(rest, *x.node().as<op::View>());
  }
  return x;
}

/// select(p != p, 0, p), or p.
Value without_nan_guard(Value p) {
  p = bare(p);
  if (!p.node().is(kSelect) || constant_value(p.operand(1)) != Scalar(0.0) || !p.operand(0).node().is(kNe)) return p;
  const Value guarded = bare(p.operand(2));
  const Value test = p.operand(0);
  return bare(test.operand(0)).id() == guarded.id() && test.operand(0).id() == test.operand(1).id() ? guarded : p;
}

/// Of select(dropped, 0, p), where `dropped` is the same along each row. For any other p it is empty.
Value dropped_rows(Value p) {
  if (!p.node().is(kSelect) || constant_value(p.operand(1)) != Scalar(0.0) || p.rank() == 0) return {};
  const auto* flags = p.operand(0).node().as<op::View>();
  if (!flags || flags->strides.back() != 0) return {};
  op::View rows = *flags;
  rows.shape.back() = 1;
  return view(p.operand(0).operand(0), rows);
}

/// The scores are scale * product + mask.
struct Scores {
  Value product;
  Value mask;
  double scale = 1;
};

std::optional<Scores> parse_scores(Value x, int steps_left) {
  x = bare(x);
  if (x.node().is<op::MatMul>()) return Scores{x};
  if (steps_left == 0) return std::nullopt;
  if (x.node().is(kAdd)) {
    for (int side = 0; side < 2; ++side) {
      std::optional<Scores> scores = parse_scores(x.operand(side), steps_left - 1);
      if (!scores) continue;
      const Value mask = cast(x.operand(1 - side), scores->product.dtype());
      scores->mask = scores->mask ? scores->mask + mask : mask;
      return scores;
    }
    return std::nullopt;
  }
  double scale = 1;
  const Value rest = x.node().is<op::View>() ? x : unscaled(x, scale);
  std::optional<Scores> scores = rest.id() == x.id() ? std::nullopt : parse_scores(rest, steps_left - 1);
  if (!scores || scores->mask) return std::nullopt;
  scores->scale *= scale;
  return scores;
}

}  // namespace

Value bare(Value x) {
  while (x.node().is(kCast) && is_float(x.dtype()) && is_float(x.operand(0).dtype())) x = x.operand(0);
  return x;
}

Value recognise_attention(const Call& c, Value probabilities, Value v) {
  constexpr int kMostSteps = 4;
  const auto& softmaxes = c.translation().softmaxes();
  const Value dropped = probabilities.type().numel() == 0 ? Value() : dropped_rows(bare(probabilities));
  const Value p = without_nan_guard(dropped ? bare(probabilities).operand(2) : probabilities);
  auto found = softmaxes.find(p.id());
  if (found == softmaxes.end()) found = softmaxes.find(cast(p, probabilities.dtype()).id());
  if (found == softmaxes.end() || v.rank() != p.rank() || (p.rank() != 3 && p.rank() != 4)) return {};
  std::optional<Scores> scores = parse_scores(found->second, kMostSteps);
  if (!scores || scores->product.shape() != p.shape() || scores->product.dtype() != ops::widen(v).dtype()) return {};
  const int last = p.rank() - 1;
  if (!std::equal(p.shape().begin(), p.shape().end() - 2, v.shape().begin()) || v.size(-2) != p.size(last)) return {};

  const auto with_heads = [&](Value x) { return x && x.rank() == 3 ? ops::unsqueeze(x, 0) : x; };
  const Value q = unscaled(scores->product.operand(0), scores->scale);
  const Value k = transpose(unscaled(scores->product.operand(1), scores->scale), last - 1, last);
  const Value result =
      ops::attention(with_heads(q), with_heads(k), with_heads(ops::widen(v)), scores->mask, {.scale = scores->scale});
  const Value shaped = p.rank() == 3 ? ops::squeeze(result, {0}) : result;
  return dropped ? select(dropped, 0, shaped) : shaped;
}

}  // namespace fusee::onnx
