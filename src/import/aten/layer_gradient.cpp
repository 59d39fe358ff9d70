// The gradients of convolution and of the norms. `output_mask` only says which results will be read.
#include "import/aten/promotion.h"
#include "import/aten/sizes.h"
#include "import/aten/table.h"
#include "ops/contractions.h"
#include "ops/math.h"
#include "ops/norms.h"
#include "ops/reductions.h"
#include "ops/transposed_convolution.h"
#include "support/error.h"

namespace fusee::aten {
namespace {

/// Converts the gradients to the result types that PyTorch inferred. A gradient that PyTorch omits becomes empty.
Values as_results(const Call& c, Values gradients) {
  for (size_t i = 0; i < gradients.size(); ++i) {
    const Type* type = c.result(i);
    const bool wanted = type && (type->numel() != 0 || gradients[i].type().numel() == 0);
    gradients[i] = wanted ? cast(reshape(gradients[i], type->shape), type->dtype) : Value();
  }
  return gradients;
}

ops::Axes all_but_channels(Value x) {
  require(x.rank() >= 2, "a tensor of rank {} has no channels", x.rank());
  ops::Axes axes = ops::axis_range(1, x.rank());
  axes[0] = 0;
  return axes;
}

Values convolution(const Call& c) {
  const int rank = c.tensor("weight").rank();
  require(rank >= 3, "the weight has rank {}", rank);
  const bool transposed = c.flag("transposed");
  const int64_t groups = c.integer("groups");
  const Value weight = factor(c, "weight", rank);
  require(weight.type().numel() != 0, "the weight is empty");
  // An ordinary convolution goes from `wide` to `narrow`, and a transposed one the other way.
  const Value wide = with_size(factor(c, transposed ? 0 : 1, rank), 1, weight.size(1) * groups);
  const Value narrow = with_size(with_size(factor(c, transposed ? 1 : 0, rank), 1, weight.size(0)), 0, wide.size(0));

  std::vector<op::WindowAxis> window;
  std::vector<op::WindowAxis> exact;  // `window`, padded only as far as the last window reaches.
  for (int i = 0; i < rank - 2; ++i) {
    require(weight.size(i + 2).is_constant(), "the window's size is symbolic");
    const int64_t padding = c.integers("padding", rank - 2)[i];
    op::WindowAxis axis{weight.size(i + 2).constant(), c.integers("stride", rank - 2)[i],
                        c.integers("dilation", rank - 2)[i], padding, padding};
    window.push_back(axis);
    axis.after = (narrow.size(i + 2) - 1) * axis.stride + axis.span() - padding - wide.size(i + 2);
    exact.push_back(axis);
  }
  Value of_input = transposed ? ops::convolution(wide, weight, {}, window, groups)
                              : ops::transposed_convolution(narrow, weight, {}, exact, groups);
  for (int axis = 2; transposed && axis < rank; ++axis) of_input = slice(of_input, axis, 0, narrow.size(axis));
  return as_results(c, {of_input, ops::convolution_weight_gradient(wide, narrow, window, groups),
                        ops::sum(transposed ? wide : narrow, all_but_channels(wide))});
}

/// An optional argument, widened and reshaped to `shape`. None gives ones.
Value shaped(const Call& c, Key key, const Shape& shape) {
  if (!c.has(key)) return broadcast_to(constant(c.builder(), compute_dtype(c.tensor(0).dtype()), 1), shape);
  require_same_size(c.builder(), c.tensor(key).type().numel(), numel(shape));
  return reshape(cast(c.tensor(key), compute_dtype(c.tensor(0).dtype())), shape);
}

Values layer_norm(const Call& c) {
  const Value x = float_tensor(c, "input");
  const Value g = conform(float_tensor(c, 0), x.shape());
  const int first = x.rank() - static_cast<int>(c.sizes("normalized_shape").size());
  require(first >= 0, "the normalised shape does not fit rank {}", x.rank());
  Shape rows = x.shape();
  std::fill(rows.begin() + first, rows.end(), 1);
  const Value scale = shaped(c, "rstd", rows);
  const Value standard = (x - shaped(c, "mean", rows)) * scale;
  const Value weight = shaped(c, "weight", {x.shape().begin() + first, x.shape().end()});
  const ops::Axes outer = ops::axis_range(0, first);
  return as_results(c, {ops::standardize_gradient(g * weight, standard, scale, ops::axis_range(first, x.rank())),
                        ops::sum(g * standard, outer), ops::sum(g, outer)});
}

Values group_norm(const Call& c) {
  const Dim groups = c.size("group");
  const Shape shape{c.size("N"), groups, floor_div(c.size("C"), groups), c.size("HxW")};
  const Value g = shaped(c, 0, shape);
  const Value scale = shaped(c, "rstd", {shape[0], groups, 1, 1});
  const Value standard = (shaped(c, "input", shape) - shaped(c, "mean", scale.shape())) * scale;
  const Value weight = shaped(c, "weight", {groups, shape[2], 1});
  return as_results(c, {ops::standardize_gradient(g * weight, standard, scale, {2, 3}), ops::sum(g * standard, {0, 3}),
                        ops::sum(g, {0, 3})});
}

Values batch_norm(const Call& c) {
  const Value x = float_tensor(c, "input");
  const Value g = conform(float_tensor(c, 0), x.shape());
  const ops::Axes axes = all_but_channels(x);
  Shape channels(x.rank(), 1);
  channels[1] = x.size(1);
  const bool own = c.flag("train");
  require(own ? c.has("save_mean") && c.has("save_invstd") : c.has("running_mean") && c.has("running_var"),
          "it has no statistics");
  const Value scale =
      own ? shaped(c, "save_invstd", channels) : ops::rsqrt(shaped(c, "running_var", channels) + c.number("eps"));
  const Value standard = (x - shaped(c, own ? "save_mean" : "running_mean", channels)) * scale;
  const Value gain = scale * shaped(c, "weight", channels);
  return as_results(c, {own ? ops::standardize_gradient(g, standard, gain, axes) : g * gain,
                        ops::sum(g * standard, axes), ops::sum(g, axes)});
}

Values weight_norm(const Call& c) {
  const Value v = float_tensor(c, "saved_v");
  const Value g = conform(float_tensor(c, 0), v.shape());
  ops::Axes axes = ops::axis_range(0, v.rank());
  std::erase(axes, c.axis("dim", v.rank()));
  const Value along = ops::sum(g * v, axes);
  const Value norm = shaped(c, "saved_norms", along.shape());
  return as_results(c, {shaped(c, "saved_g", along.shape()) / norm * (g - v * (along / (norm * norm))), along / norm});
}

constexpr Entry kEntries[] = {
    {"convolution_backward",
     "grad_output, input, weight, bias_sizes, stride, padding, dilation, transposed, output_padding, groups, "
     "output_mask",
     convolution},
    {"native_layer_norm_backward", "grad_out, input, normalized_shape, mean, rstd, weight, bias, output_mask",
     layer_norm},
    {"native_group_norm_backward", "grad_out, input, mean, rstd, weight, N, C, HxW, group, output_mask", group_norm},
    {"native_batch_norm_backward",
     "grad_out, input, weight, running_mean, running_var, save_mean, save_invstd, train, eps, output_mask", batch_norm},
    {"_weight_norm_interface_backward", "grad_w, saved_v, saved_g, saved_norms, dim", weight_norm},
};

}  // namespace

std::span<const Entry> layer_gradient_entries() { return kEntries; }

}  // namespace fusee::aten
