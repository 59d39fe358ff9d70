// Normalisation ops.
#include "ops/norms.h"

#include "import/onnx/table.h"

namespace fusee::onnx {
namespace {

using namespace ops;

double epsilon_of(const Call& c) { return c.real("epsilon", 1e-5F); }
Affine affine_of(const Call& c, DType dtype) { return {cast(c[1], dtype), c.has(2) ? cast(c[2], dtype) : Value()}; }

Results batch_normalization(Call& c) {
  const Value x = widen(c[0]);
  const Value mean = cast(c[3], x.dtype());
  const Value variance = cast(c[4], x.dtype());
  if (!c.flag("spatial", true)) {
    // Each position of each channel has statistics of its own.
    const auto flat = [&](size_t i) { return reshape(cast(c[i], x.dtype()), {c[i].type().numel()}); };
    const Value rows = c.with_size(reshape(x, {x.size(0), numel(std::span(x.shape()).subspan(1))}), 1, flat(3).size(0));
    return cast(reshape(batch_norm(rows, flat(3), flat(4), {flat(1), flat(2)}, epsilon_of(c)), x.shape()),
                c[0].dtype());
  }
  if (!c.flag("training_mode"))
    return cast(batch_norm(x, mean, variance, affine_of(c, x.dtype()), epsilon_of(c)), c[0].dtype());
  const Normalized norm = batch_norm(x, affine_of(c, x.dtype()), epsilon_of(c));
  const double momentum = c.real("momentum", 0.9F);
  const auto running = [&](Value old, Value now) {
    return cast(old * momentum + reshape(now, old.shape()) * (1 - momentum), c[3].dtype());
  };
  return {cast(norm.result, c[0].dtype()), running(mean, norm.mean), running(variance, norm.variance)};
}

Results layer_normalization(Call& c) {
  const Value x = widen(c[0]);
  const Normalized norm =
      layer_norm(x, axis_of(c.integer("axis", -1), x.rank()), affine_of(c, x.dtype()), epsilon_of(c));
  const DType stash = dtype_of(c.integer("stash_type", 1));
  return {cast(norm.result, c[0].dtype()), cast(norm.mean, stash), cast(norm.inverse_deviation, stash)};
}

Value rms_normalization(const Call& c) {
  const Value x = widen(c[0]);
  return cast(rms_norm(x, axis_of(c.integer("axis", -1), x.rank()), cast(c[1], x.dtype()), epsilon_of(c)),
              c[1].dtype());
}

Value group_normalization(const Call& c) {
  const Value x = c.ranked(0, 2, kMaxRank);
  const int64_t groups = c.integer("num_groups");
  require(groups >= 1, "{} groups do not divide the channels", groups);
  c.require_same(mod(x.size(1), groups), 0, fmt::format("{} groups do not divide the channels", groups));
  // Before opset 21 there was one scale for each group.
  const auto per_channel = [&](size_t i) {
    return repeat_each(c.ranked(i, 1, 1), 0, c.opset() < 21 ? floor_div(x.size(1), groups) : 1);
  };
  return group_norm(x, groups, {per_channel(1), per_channel(2)}, epsilon_of(c)).result;
}

Value mean_variance_normalization(const Call& c) {
  const Value x = c[0];
  Axes axes = axes_of(c.dims_from("axes", 1).value_or(std::vector<Dim>{0, 2, 3}), x.rank());
  if (axes.empty()) axes = axis_range(0, x.rank());
  return (x - mean(x, axes)) / (sqrt(variance(x, axes, 0)) + c.real("epsilon", 1e-9F));
}

Value lp_normalization(const Call& c) {
  const Value norm =
      vector_norm(c[0], {axis_of(c.integer("axis", -1), c[0].rank())}, static_cast<double>(c.integer("p", 2)));
  return select(equal(norm, 0), 0, c[0] / norm);
}

}  // namespace

Value rms_norm(Value x, int first_axis, Value weight, double epsilon) {
  return x * rsqrt(mean(x * x, axis_range(first_axis, x.rank())) + epsilon) * weight;
}

Entries norm_entries() {
  return {
      {"BatchNormalization", kPlain, batch_normalization},
      {"LayerNormalization", kPlain, layer_normalization},
      {"RMSNormalization", kPlain, rms_normalization},
      {"SimplifiedLayerNormalization", kPlain, rms_normalization},
      {"GroupNormalization", kWide, group_normalization},
      {"InstanceNormalization", kWide,
       [](Call& c) { return group_norm(c[0], c[0].size(1), affine_of(c, c[0].dtype()), epsilon_of(c)).result; }},
      {"MeanVarianceNormalization", kWide, mean_variance_normalization},
      {"LpNormalization", kWide, lp_normalization},
  };
}

}  // namespace fusee::onnx
