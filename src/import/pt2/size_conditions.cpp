#include "import/pt2/size_conditions.h"

#include <algorithm>
#include <cmath>
#include <map>

#include "import/aten/call.h"
#include "support/error.h"

namespace fusee::pt2 {
namespace {

constexpr int kFirstSpatialAxis = 2;

/// One call of an op, and the conditions that have been found for it.
struct Conditions {
  const aten::Call& call;
  Value x;       ///< The first argument.
  Value result;  ///< The first.
  std::vector<Requirement> found;

  void at_least(const Dim& size, const Dim& least, std::string_view failure) {
    found.push_back({size - least, 1, std::string(failure)});
  }

  void nonempty_from(Value tensor, int first_axis, std::string_view failure) {
    for (int axis = first_axis; axis < tensor.rank(); ++axis) at_least(tensor.size(axis), 1, failure);
  }

  Dim size_along(aten::Key axis) const { return x.rank() == 0 ? 1 : x.size(call.axis(axis, x.rank())); }
};

void reduction_without_identity(Conditions& c) {
  constexpr std::string_view kFailure = "a reduced axis is empty";
  if (c.x.rank() == 0) return;
  const ops::Axes axes = c.call.has("dim") ? c.call.axes("dim", c.x.rank()) : ops::Axes();
  if (axes.empty()) c.nonempty_from(c.x, 0, kFailure);
  for (const int axis : axes) c.at_least(c.x.size(axis), 1, kFailure);
}

void norm(Conditions& c) {
  const double order = c.call.has("ord") ? c.call.number("ord") : 2;
  if (order < 0 || std::isinf(order)) reduction_without_identity(c);
}

void selection_by_rank(Conditions& c) {
  c.at_least(c.size_along("dim"), c.call.size("k"), "k is larger than the axis");
}

void selection_by_index(Conditions& c) { c.at_least(c.size_along("dim"), 1, "it indexes an empty axis"); }

void narrowing(Conditions& c) {
  if (!c.call.is<Dim>("start")) return;
  c.at_least(c.size_along("dim"), max(c.call.size("start"), 0) + c.call.size("length"), "it reaches past the axis");
}

void windows_along_an_axis(Conditions& c) {
  c.at_least(c.size_along("dimension"), c.call.size("size"), "the window is longer than the axis");
}

void reshaping(Conditions& c) {
  const Shape sizes = c.call.sizes(1);
  if (std::ranges::count(sizes, Dim(-1)) == 0) return;
  for (const Dim& size : sizes) {
    if (size != -1) c.at_least(size, 1, "a size of -1 stands beside one of 0");
  }
}

/// Only the batch axis, which the input may lack, can be empty.
template <int kSpatialAxes>
void image(Conditions& c) {
  c.nonempty_from(c.x, c.x.rank() - kSpatialAxes - 1, "the input has no channels, or a spatial axis is empty");
}

template <int kSpatialAxes>
void pooling(Conditions& c) {
  image<kSpatialAxes>(c);
  c.nonempty_from(c.result, c.result.rank() - kSpatialAxes, "the window is larger than the input");
}

void convolution(Conditions& c) {
  const int first = c.x.rank() - (c.call.tensor("weight").rank() - kFirstSpatialAxis);
  const Dim batch = first == kFirstSpatialAxis ? c.x.size(0) : 1;
  for (int axis = first; axis < c.x.rank(); ++axis)
    c.at_least(c.x.size(axis), min(batch, 1), "a spatial axis is empty");
  c.nonempty_from(c.result, first, "a spatial axis of the result would be empty");
}

void resizing(Conditions& c) {
  c.nonempty_from(c.x, 1, "the input has no channels, or a spatial axis is empty");
  c.nonempty_from(c.result, kFirstSpatialAxis, "a spatial axis of the result would be empty");
}

Dim spatial_size(Value x) { return numel(std::span(x.shape()).subspan(kFirstSpatialAxis)); }

void group_norm(Conditions& c) { c.at_least(spatial_size(c.x), 1, "a spatial axis is empty"); }

/// Eager refuses a count of 1, but not of 0.
void statistics_of(Conditions& c, const Dim& count) {
  c.at_least(max(count - 1, 1 - count), 1, "there is only one value for each channel to take statistics of");
}

void batch_norm(Conditions& c) {
  if (c.call.flag("training")) statistics_of(c, c.x.size(0) * spatial_size(c.x));
}

void instance_norm(Conditions& c) {
  if (c.call.flag("use_input_stats")) statistics_of(c, spatial_size(c.x));
}

using Rule = void (*)(Conditions&);

/// A name without an overload stands for the default one.
constexpr std::pair<std::string_view, Rule> kRules[] = {
    {"max, min, max.dim, min.dim, amax, amin, aminmax, argmax, argmin, median.dim, nanmedian.dim, mode",
     reduction_without_identity},
    {"linalg_vector_norm, linalg_norm", norm},
    {"topk, kthvalue", selection_by_rank},
    {"select.int", selection_by_index},
    {"narrow", narrowing},
    {"unfold", windows_along_an_axis},
    {"view, _unsafe_view, reshape", reshaping},
    {"max_pool1d, max_pool1d_with_indices, avg_pool1d", pooling<1>},
    {"max_pool2d, max_pool2d_with_indices, avg_pool2d", pooling<2>},
    {"max_pool3d, max_pool3d_with_indices, avg_pool3d", pooling<3>},
    {"adaptive_max_pool1d", image<1>},
    {"adaptive_max_pool2d, im2col", image<2>},
    {"adaptive_max_pool3d", image<3>},
    {"convolution, conv1d, conv2d, conv3d, conv1d.padding, conv2d.padding, conv3d.padding, conv_transpose1d, "
     "conv_transpose2d.input, conv_transpose3d.input",
     convolution},
    {"group_norm, native_group_norm", group_norm},
    {"batch_norm", batch_norm},
    {"instance_norm", instance_norm},
};

Rule rule_for(std::string_view op) {
  static const auto kByName = [] {
    std::map<std::string, Rule, std::less<>> rules;
    for (const auto& [names, rule] : kRules) {
      for (const std::string_view name : aten::split_at_commas(names))
        rules[fmt::format("aten.{}{}", name, name.find('.') == std::string_view::npos ? ".default" : "")] = rule;
    }
    return rules;
  }();
  if (op.starts_with("aten.upsample_") || op.starts_with("aten._upsample_"))
    return op.find("_backward") == std::string_view::npos ? resizing : nullptr;
  const auto found = kByName.find(op);
  return found == kByName.end() ? nullptr : found->second;
}

}  // namespace

bool has_small_size(const Builder& builder) {
  return std::ranges::any_of(
      builder.symbols(), [](const Symbol& symbol) { return symbol.kind == Symbol::Kind::kGiven && symbol.hint < 2; });
}

std::vector<Requirement> size_conditions(Builder& builder, const aten::Invocation& call,
                                         std::span<const Value> results) {
  const Rule rule = rule_for(call.op);
  if (!rule) return {};
  const aten::Signature signature(aten::signature_of(call.op));
  const aten::Call bound(builder, call, signature);
  Conditions conditions{bound, bound.tensor(0), results[0]};
  rule(conditions);
  return std::move(conditions.found);
}

}  // namespace fusee::pt2
