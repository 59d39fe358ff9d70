// The losses and gradients for which PyTorch has no decomposition, or one that is slow or differs from eager.
#include "import/aten/promotion.h"
#include "import/aten/sizes.h"
#include "import/aten/table.h"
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
  const ops::Axes axes = ops::axis_range(0, losses.rank());
  if (reduction != kEach) losses = reshape(reduction == kMean ? ops::mean(losses, axes) : ops::sum(losses, axes), {});
  return cast(losses, c.tensor("self").dtype());
}

/// A float argument that broadcasts to `shape`, in the compute dtype of `self`.
Value loss_operand(const Call& c, Key key, const Shape& shape) {
  return align(cast(float_tensor(c, key), compute_dtype(c.tensor("self").dtype())), shape);
}

/// The gradient of each element's loss.
Value spread_gradient(const Call& c, Value x) {
  const Value g = loss_operand(c, 0, x.shape());
  return c.integer("reduction") == kMean ? g / ops::size_as(c.builder(), x.type().numel(), x.dtype()) : g;
}

Value binary_cross_entropy(const Call& c) {
  const auto probability = [](Value p) { return ops::checked(p, (p >= 0) & (p <= 1)); };
  const Value x = probability(float_tensor(c, 0));
  const Value y = probability(conform(factor(c, "target", x.rank()), x.shape()));
  const Value losses = (y - 1) * maximum(ops::log1p(-x), -100) - y * maximum(log(x), -100);
  return reduced(c, c.has("weight") ? losses * loss_operand(c, "weight", x.shape()) : losses);
}

Value smooth_l1_gradient(const Call& c) {
  const Value x = float_tensor(c, "self");
  const Value error = x - loss_operand(c, "target", x.shape());
  const Value sign = select(error > 0, 1, constant_like(x, -1));
  const Value slope = select(abs(error) >= c.number("beta"), sign, error / c.number("beta"));
  return cast(slope * spread_gradient(c, x), c.tensor("self").dtype());
}

Value soft_margin_gradient(const Call& c) {
  const Value x = float_tensor(c, "self");
  const Value y = loss_operand(c, "target", x.shape());
  const Value e = exp(-y * x);
  return cast(-y * e / (1 + e) * spread_gradient(c, x), c.tensor("self").dtype());
}

/// The gradient of nll_loss. It is built as a select on the class, so that it fuses with the gradient of a softmax.
Value likelihood_gradient(const Call& c) {
  const Value x = float_tensor(c, "self");
  require(x.rank() > 0, "a tensor of rank 0 has no classes");
  const int axis = std::min(x.rank() - 1, 1);
  Shape shape = x.shape();
  shape[axis] = 1;
  require_same_size(c.builder(), c.tensor("target").type().numel(), numel(shape));
  const Value target = reshape(cast(c.tensor("target"), DType::kI64), shape);
  Value g = -float_tensor(c, 0);
  g = reshape(g, c.integer("reduction") == kEach ? shape : Shape());
  if (c.integer("reduction") == kMean) g = g / float_tensor(c, "total_weight");
  if (c.has("weight")) g = g * ops::along(loss_operand(c, "weight", {x.size(axis)}), axis, x.rank());
  const Value chosen =
      equal(ops::positions(x, axis), target) & not_equal(target, c.operand("ignore_index", DType::kI64));
  return cast(select(chosen, g, 0), c.tensor("self").dtype());
}

/// Reshapes x to [samples, classes].
Value as_rows(Value x) {
  require(x.rank() <= 2, "the input has rank {}", x.rank());
  while (x.rank() < 2) x = ops::unsqueeze(x, 0);
  require(x.size(1) != 0, "it has no classes");
  return x;
}

Value hinge(Value z) { return select(z > 0, z, 0); }

Value multi_margin(const Call& c) {
  const Value x = as_rows(float_tensor(c, 0));
  require_same_size(c.builder(), c.tensor("target").type().numel(), x.size(0));
  require(c.equals("p", 1) || c.equals("p", 2), "p is not 1 or 2");
  const Value target = reshape(c.tensor("target"), {x.size(0), 1});
  Value z = hinge(c.number("margin") - ops::take_along(x, 1, target) + x);
  if (c.equals("p", 2)) z = z * z;
  if (c.has("weight")) z = z * ops::take(with_an_axis(loss_operand(c, "weight", {x.size(1)})), 0, target);
  const Value losses = ops::mean(select(equal(ops::positions(x, 1), target), 0, z), {1});
  return reduced(c, reshape(losses, c.tensor("target").rank() == 0 ? Shape() : Shape{x.size(0)}));
}

/// Each row of the target lists classes, and ends at a -1.
struct Labels {
  explicit Labels(const Call& c) : x(as_rows(float_tensor(c, "self"))) {
    const Value target = ops::checked_index(conform(as_rows(c.tensor("target")), x.shape()) + 1, x.size(1) + 1) - 1;
    listed = scan(ReduceKind::kMin, target >= 0, 1);
    classes = maximum(target, 0);
    is_target = ops::put_along(constant_like(listed, 0), 1, classes, listed, ReduceKind::kMax);
  }

  /// The loss of each pair of a label and another class. The labels lie along `axis`, which is 1 or 2.
  Value pairs(int axis) const {
    const int other = 3 - axis;
    const Value z = hinge(1 - ops::unsqueeze(ops::take_along(x, 1, classes), other) + ops::unsqueeze(x, axis));
    return select(ops::unsqueeze(listed, other) & ~ops::unsqueeze(is_target, axis), z, 0);
  }

  Value x;
  Value listed;
  Value classes;
  Value is_target;
};

/// The second result flags the listed classes.
Values multilabel_margin(const Call& c) {
  const Labels labels(c);
  const Value losses = ops::sum(labels.pairs(1), {1, 2}) / ops::count(labels.x, {1});
  return {reduced(c, reshape(losses, c.tensor(0).rank() < 2 ? Shape() : Shape{labels.x.size(0)})),
          cast(reshape(labels.is_target, c.tensor("target").shape()), c.tensor(0).dtype())};
}

/// Each of the two sums forms the pairs for itself, so that they are never stored.
Value multilabel_margin_gradient(const Call& c) {
  const Labels labels(c);
  const Value x = labels.x;
  const auto active_along = [&](int axis) {
    return reshape(ops::sum(cast(labels.pairs(axis) > 0, x.dtype()), {1}), x.shape());
  };
  const Value of_labels = ops::put_along(constant_like(x, 0), 1, labels.classes, active_along(2), ReduceKind::kSum);
  Value g = reshape(float_tensor(c, 0), {c.integer("reduction") == kEach ? x.size(0) : 1, 1}) / ops::count(x, {1});
  if (c.integer("reduction") == kMean) g = g / ops::count(x, {0});
  return cast(reshape((active_along(1) - of_labels) * g, c.tensor("self").shape()), c.tensor("self").dtype());
}

constexpr Entry kEntries[] = {
    {"binary_cross_entropy", "self, target, weight=None, reduction=1", binary_cross_entropy},
    {"multi_margin_loss", "self, target, p=1, margin=1, weight=None, reduction=1", multi_margin},
    {"multilabel_margin_loss_forward", "self, target, reduction", multilabel_margin},

    {"smooth_l1_loss_backward", "grad_output, self, target, reduction, beta", smooth_l1_gradient},
    {"soft_margin_loss_backward", "grad_output, self, target, reduction", soft_margin_gradient},
    {"nll_loss_backward, nll_loss2d_backward",
     "grad_output, self, target, weight, reduction, ignore_index, total_weight", likelihood_gradient},
    {"multi_margin_loss_backward", "grad_output, self, target, p, margin, weight=None, reduction=1",
     [](const Call& c) { return gradient_of(c, "multi_margin_loss", c.tensor("self"), 2, 7); }},
    {"multilabel_margin_loss_backward", "grad_output, self, target, reduction, is_target", multilabel_margin_gradient},
};

}  // namespace

std::span<const Entry> loss_entries() { return kEntries; }

}  // namespace fusee::aten
