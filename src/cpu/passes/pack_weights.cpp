// The pass pack_weights, which copies weights into the layouts that the CPU's kernels read.
#include <algorithm>

#include "cpu/convolution.h"
#include "cpu/layout.h"
#include "cpu/passes.h"
#include "cpu/winograd_transform.h"
#include "ops/views.h"
#include "passes/frozen.h"
#include "passes/operand_forms.h"
#include "passes/rewrite.h"

namespace fusee::cpu {
namespace {

/// [batch..., K, N] as [batch..., panels, steps, width].
Value in_panels(Value w) {
  const int step = op::step_elements(w.dtype());
  const int columns = panel_width(w.dtype()) / step;
  const int depth = w.rank() - 2;
  const Dim panels = ceil_div(w.size(-1), columns);
  std::vector<Dim> after(w.rank());
  after.back() = panels * columns - w.size(-1);
  const Value padded = pad(w, std::vector<Dim>(w.rank()), after, constant(w.builder(), w.dtype(), 0.0));
  const Value by_panel = transpose(ops::split_axis(padded, depth + 1, panels, columns), depth, depth + 1);
  if (step == 1) return stored(by_panel);
  const Value by_step = ops::split_axis(by_panel, depth + 1, floor_div(w.size(-2), step), step);
  return ops::merge_axes(stored(transpose(by_step, depth + 2, depth + 3)), depth + 2);
}

Value packed_conv(const Site& site, op::Conv conv, std::vector<Value> operands) {
  const Value x = operands[0];
  const Value w = operands[1];
  if (is_depthwise(conv, x.type(), site.node.type)) return site.builder.add(conv, {x, stored(w)});
  const Dim columns = floor_div(w.size(-1), conv.groups);
  const Dim depth = numel(std::span(w.shape()).first(w.rank() - 1));
  conv.packed_columns = columns;
  operands[1] = in_panels(transpose(reshape(w, {depth, conv.groups, columns}), 0, 1));
  return site.builder.add(conv, operands);
}

/// The cheapest patch side for Winograd's method, or 0 for a direct convolution. The choice changes the rounding, so it
/// may depend only on the node.
int winograd_side(const Site& site, const op::Conv& conv, bool is_frozen) {
  // With fewer channels, the transforms take much of the gain.
  constexpr int64_t kLeastInputs = 32;
  constexpr int64_t kLeastOutputs = 24;
  // Reading a matrix from memory takes as long as multiplying this many rows by it.
  constexpr int64_t kRowsPerRead = 10;
  const Shape& y = site.node.type.shape;
  if (!Winograd::applies(conv, 4) || site.operands[0].dtype() != DType::kF32 ||
      !provably_le(kLeastInputs, site.operands[0].size(-1)) || !provably_le(kLeastOutputs, y.back())) {
    return 0;
  }
  // A filter that is not frozen is packed and transformed in each call. These costs count in rows too.
  constexpr double kRowsToPack = 300;
  constexpr double kRowsToTransformPlane = 29;
  constexpr int64_t kCheapFilter = int64_t{9} * 128 * 128;
  if (!y[1].is_constant() || !y[2].is_constant())
    return is_frozen || provably_le(site.operands[1].type().numel(), kCheapFilter) ? 4 : 0;
  const auto cost = [&](int side) {
    const Dim patches = (y[0].is_constant() ? y[0] : 1) * ceil_div(y[1], side) * ceil_div(y[2], side);
    const double planes = Winograd(side).planes();
    const double preparing = is_frozen || side == 1 ? 0 : kRowsToPack + kRowsToTransformPlane * planes;
    return planes * static_cast<double>(std::max(patches.constant(), kRowsPerRead)) + preparing;
  };
  const int side = std::ranges::min({1, 2, 4}, {}, cost);
  return side == 1 ? 0 : side;
}

Value winograd_conv(const Site& site, op::Conv conv, int side) {
  constexpr int64_t kTaps = int64_t{Winograd::kTaps} * Winograd::kTaps;
  const Value w = site.operands[1];
  const Value panels = in_panels(reshape(w, {kTaps, w.size(2), w.size(3)}));
  const Value transform = for_both_axes(site.builder, Winograd(side).of_filter(), w.dtype());
  Shape shape = panels.shape();
  shape[0] = transform.size(0);
  const Value transformed =
      site.builder.add(op::MatMul{}, {transform, reshape(panels, {kTaps, numel(std::span(shape).last(3))})});
  conv.packed_columns = w.size(-1);
  conv.winograd = side;
  return site.builder.add(conv, {site.operands[0], reshape(transformed, shape), panels});
}

/// Whether each task would have to gather the filter, as with a gradient's mirrored filter: neither its output channels
/// nor its input channels (with or without the taps) are contiguous.
bool is_scattered(const Site& site, const op::Conv& conv) {
  const op::View w = as_view(site.operands[1]);
  const size_t inputs = w.shape.size() - 2;
  const Dim taps = numel(std::span(w.shape).first(inputs));
  return !is_depthwise(conv, site.operands[0].type(), site.node.type) && taps != 1 && w.shape[inputs] != 1 &&
         w.shape.back() != 1 && w.strides.back() != 1 && w.strides[inputs] != 1 && w.strides[inputs] != taps;
}

/// Whether the filter is so small, and the image so large, that packing the filter on each call is nearly free. The
/// convolution can then join a chain, which reads the filter again for each row.
bool is_small(const Site& site, const op::Conv& conv) {
  constexpr int64_t kMostWeights = 16384;
  constexpr int64_t kLeastPixels = 512;
  const Shape& y = site.node.type.shape;
  return conv.groups == 1 && provably_le(site.operands[1].type().numel(), kMostWeights) &&
         provably_le(kLeastPixels, numel(std::span(y).subspan(1, y.size() - 2)));
}

/// The bf16 values beneath both f32 operands, if a kernel can multiply those. The products are the same.
std::vector<Value> bf16_operands(const Site& site, const op::Conv& conv) {
  std::vector<Value> narrow;
  if (conv.skips_padding || mod(site.operands[1].size(-2), op::step_elements(DType::kBF16)) != 0) return {};
  for (const Value wide : site.operands) {
    narrow.push_back(wide.dtype() == DType::kF32 ? before_widening(wide) : Value());
    if (!narrow.back() || narrow.back().dtype() != DType::kBF16) return {};
  }
  return narrow;
}

}  // namespace

Graph pack_weights(const Graph& graph) {
  const std::vector<bool> frozen = frozen_nodes(graph);
  const bool may_chain = std::ranges::any_of(graph.nodes, [&](const Node& node) {
    return node.is<op::Conv>() && is_depthwise(*node.as<op::Conv>(), graph[node.operands[0]].type, node.type);
  });
  return rewrite(graph, [&](const Site& site) -> Value {
    const auto* matmul = site.node.as<op::MatMul>();
    const auto* conv = site.node.as<op::Conv>();
    // A product of frozen values runs once, and packing would not pay.
    if ((!matmul && !conv) || frozen[site.id] || quantized_right_side(graph, site.node)) return {};
    const bool is_frozen = frozen[site.node.operands[1]];
    if (conv) {
      const bool has_fixed_filter = std::ranges::all_of(site.operands[1].shape(), &Dim::is_constant);
      if (const int side = has_fixed_filter ? winograd_side(site, *conv, is_frozen) : 0)
        return winograd_conv(site, *conv, side);
      // A chain takes no narrow operands, and gains more than they do.
      if (const std::vector<Value> narrow = may_chain ? std::vector<Value>() : bf16_operands(site, *conv);
          !narrow.empty())
        return packed_conv(site, *conv, narrow);
      const bool packs = is_frozen || is_scattered(site, *conv) || (may_chain && is_small(site, *conv));
      return packs ? packed_conv(site, *conv, site.operands) : Value();
    }
    if (!is_frozen) return {};
    return site.builder.add(op::MatMul{site.operands[1].size(-1), matmul->pairs},
                            {site.operands[0], in_panels(site.operands[1])});
  });
}

}  // namespace fusee::cpu
