// The losses of torch.nn.functional that PyTorch builds from other ops. loss.cpp has the rest, and the gradients.
#include <array>
#include <numbers>

#include "import/aten/composing.h"
#include "import/aten/promotion.h"
#include "import/aten/sizes.h"
#include "ops/activations.h"
#include "ops/indexing.h"
#include "ops/math.h"
#include "ops/reductions.h"
#include "support/error.h"

namespace fusee::aten {
namespace {

constexpr int64_t kEach = 0;
constexpr int64_t kMean = 1;

Value reduced(const Call& c, Value losses) {
  const int64_t reduction = c.integer("reduction");
  return reduction == kEach ? losses : result_of(c, reduction == kMean ? "mean" : "sum", losses);
}

/// Applies `loss` to the first two arguments, in floats that are wide enough to compute in, and rounds at the end.
template <Value (*kLoss)(const Call&, Value x, Value target)>
Value pointwise(const Call& c) {
  const DType dtype = c.result() ? c.result()->dtype : float_dtype(c, {0, 1});
  require(is_float(dtype), "it takes floats");
  std::array both{cast(c.tensor(0), compute_dtype(dtype)), cast(c.tensor(1), compute_dtype(dtype))};
  align_together(both);
  return cast(reduced(c, kLoss(c, both[0], both[1])), dtype);
}

Value squared_error(const Call& /*c*/, Value x, Value target) { return (x - target) * (x - target); }

Value smooth_l1(const Call& c, Value x, Value target) {
  require(c.is<Value>("beta") || c.number("beta") >= 0, "beta is negative");
  const Value beta = c.operand("beta", x.dtype());
  const Value z = abs(x - target);
  return select(z < beta, 0.5 * z * z / beta, z - 0.5 * beta);
}

Value huber(const Call& c, Value x, Value target) {
  require(c.is<Value>("delta") || c.number("delta") > 0, "delta is not positive");
  const Value delta = c.operand("delta", x.dtype());
  const Value z = abs(x - target);
  return select(z < delta, 0.5 * z * z, delta * (z - 0.5 * delta));
}

Value logistic(const Call& c, Value x, Value target) {
  const auto weights = [&](Key key) { return align(cast(c.tensor(key), x.dtype()), x.shape()); };
  Value likelihood = ops::log_sigmoid(x);
  if (c.has("pos_weight")) likelihood = likelihood * ((weights("pos_weight") - 1) * target + 1);
  const Value losses = (1 - target) * x - likelihood;
  return c.has("weight") ? losses * weights("weight") : losses;
}

Value divergence(const Call& c, Value x, Value target) {
  return c.flag("log_target") ? exp(target) * (target - x) : ops::xlogy(target, target) - target * x;
}

Value poisson(const Call& c, Value x, Value target) {
  const Value losses = c.flag("log_input") ? exp(x) - target * x : x - target * log(x + c.number("eps"));
  if (!c.flag("full")) return losses;
  const Value stirling = target * log(target) - target + 0.5 * log(2 * std::numbers::pi * target);
  return losses + select(target <= 1, 0, stirling);
}

/// Eager rounds after each step, and so overflows in half types.
Value soft_margin(const Call& c) {
  require(is_float(c.tensor(0).dtype()), "it takes floats");
  const Value x = c.tensor(0);
  const Value margin = cast(result_of(c, "mul.Tensor", -x, align(c.tensor(1), x.shape())), x.dtype());
  return reduced(c, ops::log1p(exp(margin)));
}

Value hinge(const Call& c, Value x) { return result_of(c, "clamp_min", x, 0); }

Value margin_ranking(const Call& c) {
  const Value lead = result_of(c, "sub.Tensor", c.tensor(0), c.tensor(1));
  const Value loss = result_of(c, "mul.Tensor", -c.tensor("target"), lead);
  return reduced(c, hinge(c, result_of(c, "add.Scalar", loss, c.argument("margin"))));
}

Value hinge_embedding(const Call& c) {
  const Value x = c.tensor(0);
  const Value apart = hinge(c, result_of(c, "rsub.Scalar", x, c.argument("margin")));
  const auto unless = [&](int label, Value loss) {
    return result_of(c, "where.ScalarOther", result_of(c, "ne.Scalar", c.tensor("target"), label), loss, 0);
  };
  return reduced(c, result_of(c, "add.Tensor", unless(1, apart), unless(-1, x)));
}

Value cosine_embedding(const Call& c) {
  constexpr double kEpsilon = 1e-12;
  const DType dtype = float_dtype(c, {0, 1});
  std::array both{cast(c.tensor(0), compute_dtype(dtype)), cast(c.tensor(1), compute_dtype(dtype))};
  align_together(both);
  const Value target = c.tensor("target");
  const auto dot = [&](Value a, Value b) { return result_of(c, "sum.dim_IntList", a * b, target.rank()); };
  const Value cosine =
      dot(both[0], both[1]) / sqrt((dot(both[0], both[0]) + kEpsilon) * (dot(both[1], both[1]) + kEpsilon));
  const auto labelled = [&](int label, Value loss) {
    return result_of(c, "where.ScalarOther", result_of(c, "eq.Scalar", target, label), loss, 0);
  };
  return cast(reduced(c, labelled(1, 1 - cosine) + labelled(-1, hinge(c, cosine - c.number("margin")))), dtype);
}

Value triplet_margin(const Call& c) {
  const auto distance = [&](int a, int b) {
    return result_of(c, "pairwise_distance", c.tensor(a), c.tensor(b), c.argument("p"), c.argument("eps"));
  };
  const Value negative = c.flag("swap") ? result_of(c, "minimum", distance(0, 2), distance(1, 2)) : distance(0, 2);
  const Value positive = result_of(c, "add.Scalar", distance(0, 1), c.argument("margin"));
  return reduced(c, hinge(c, result_of(c, "sub.Tensor", positive, negative)));
}

int class_axis(Value x) {
  require(x.rank() > 0, "a tensor of rank 0 has no classes");
  return std::min(x.rank() - 1, 1);
}

/// Log-probabilities times the weights of their classes.
Value weighted(const Call& c, Value x) {
  if (!c.has("weight")) return x;
  const int axis = class_axis(x);
  return x * ops::along(conform(cast(c.tensor("weight"), x.dtype()), {x.size(axis)}), axis, x.rank());
}

/// The negative log-likelihood of the classes that the target names. The share `smoothing` of it goes to all classes.
Value class_loss(const Call& c, Value x, double smoothing) {
  const int axis = class_axis(x);
  Shape shape = x.shape();
  shape[axis] = 1;
  require(is_integer(c.tensor("target").dtype()), "the target holds no classes");
  require_same_size(c.builder(), c.tensor("target").type().numel(), numel(shape));
  const Value target = reshape(cast(c.tensor("target"), DType::kI64), shape);
  const Value counts = not_equal(target, c.operand("ignore_index", DType::kI64));
  const auto chosen = [&](Value y) { return ops::take_along(y, axis, select(counts, target, 0)); };
  Value losses = -chosen(weighted(c, x));
  if (smoothing > 0)
    losses = (1 - smoothing) * losses - ops::sum(weighted(c, x), {axis}) * (smoothing / ops::count(x, {axis}));
  losses = ops::squeeze(select(counts, losses, 0), {axis});
  if (c.integer("reduction") != kMean) return reduced(c, losses);
  const Value weights = select(counts, chosen(weighted(c, constant_like(x, 1))), 0);
  return result_of(c, "sum", losses) / result_of(c, "sum", weights);
}

Value likelihood(const Call& c) { return cast(class_loss(c, float_tensor(c, 0), 0), c.tensor(0).dtype()); }

Value cross_entropy(const Call& c) {
  const int axis = class_axis(c.tensor(0));
  const Value x = result_of(c, "log_softmax.int", float_tensor(c, 0), axis);
  const double smoothing = c.number("label_smoothing");
  require(smoothing <= 1, "label_smoothing is above 1");
  if (!is_float(c.tensor("target").dtype())) return cast(class_loss(c, x, smoothing), c.tensor(0).dtype());
  const DType dtype = common_dtype(c, {"self", "target", "weight"});
  Value target = conform(cast(c.tensor("target"), compute_dtype(dtype)), x.shape());
  if (smoothing > 0) target = target * (1 - smoothing) + smoothing / ops::count(target, {axis});
  const Value terms = weighted(c, cast(x, target.dtype())) * target;
  return cast(reduced(c, -ops::squeeze(ops::sum(terms, {axis}), {axis})), dtype);
}

constexpr Entry kEntries[] = {
    {"cross_entropy_loss", "self, target, weight=None, reduction=1, ignore_index=-100, label_smoothing=0.0",
     cross_entropy},
    {"nll_loss, nll_loss_nd", "self, target, weight=None, reduction=1, ignore_index=-100", likelihood},
    {"mse_loss", "self, target, reduction=1", pointwise<squared_error>},
    {"l1_loss", "self, target, reduction=1",
     [](const Call& c) { return reduced(c, abs(result_of(c, "sub.Tensor", c.tensor(0), c.tensor(1)))); }},
    {"smooth_l1_loss", "self, target, reduction=1, beta=1.0", pointwise<smooth_l1>},
    {"huber_loss", "self, target, reduction=1, delta=1.0", pointwise<huber>},
    {"binary_cross_entropy_with_logits", "self, target, weight=None, pos_weight=None, reduction=1",
     pointwise<logistic>},
    {"kl_div", "self, target, reduction=1, log_target=False", pointwise<divergence>},
    {"poisson_nll_loss", "input, target, log_input, full, eps, reduction", pointwise<poisson>},
    {"soft_margin_loss", "self, target, reduction=1", soft_margin},
    {"margin_ranking_loss", "input1, input2, target, margin=0.0, reduction=1", margin_ranking},
    {"hinge_embedding_loss", "self, target, margin=1.0, reduction=1", hinge_embedding},
    {"cosine_embedding_loss", "input1, input2, target, margin=0.0, reduction=1", cosine_embedding},
    {"triplet_margin_loss", "anchor, positive, negative, margin=1.0, p=2.0, eps=1e-06, swap=False, reduction=1",
     triplet_margin},
    {"multilabel_margin_loss", "self, target, reduction=1",
     [](const Call& c) {
       return result_of(c, "multilabel_margin_loss_forward", c.tensor(0), c.tensor(1), c.argument(2));
     }},
};

}  // namespace

std::span<const Entry> criterion_entries() { return kEntries; }

}  // namespace fusee::aten
