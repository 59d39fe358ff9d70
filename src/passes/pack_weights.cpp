#include "graph/convolution.h"
#include "passes/frozen.h"
#include "passes/passes.h"
#include "passes/rewrite.h"

namespace fusee {
namespace {

Value stored(Value x) { return elementwise(ScalarOp::kCopy, {x}); }

/// [batch..., K, N] as [batch..., panels, K, width].
Value in_panels(Value w) {
  const int width = op::panel_width(w.dtype());
  const Dim panels = ceil_div(w.size(-1), width);
  std::vector<Dim> after(w.rank());
  after.back() = panels * width - w.size(-1);
  Shape split = w.shape();
  split.back() = panels;
  split.emplace_back(width);
  const Value padded = pad(w, std::vector<Dim>(w.rank()), after, constant(w.builder(), w.dtype(), 0.0));
  return stored(transpose(reshape(padded, split), w.rank() - 2, w.rank() - 1));
}

Value packed_conv(const Site& site, op::Conv conv) {
  const Value x = site.operands[0];
  const Value w = site.operands[1];
  if (is_depthwise(conv, x.type(), site.node.type)) return site.builder.add(conv, {x, stored(w)});
  const Dim columns = floor_div(w.size(-1), conv.groups);
  const Dim depth = numel(std::span(w.shape()).first(w.rank() - 1));
  conv.packed_columns = columns;
  return site.builder.add(conv, {x, in_panels(transpose(reshape(w, {depth, conv.groups, columns}), 0, 1))});
}

/// Whether each task would have to gather the filter, as the mirrored one of a gradient: neither its outputs nor its
/// inputs, with or without the taps, are next to each other.
bool is_scattered(const Site& site, const op::Conv& conv) {
  const op::View w = as_view(site.operands[1]);
  const size_t inputs = w.shape.size() - 2;
  const Dim taps = numel(std::span(w.shape).first(inputs));
  return !is_depthwise(conv, site.operands[0].type(), site.node.type) && taps != 1 && w.shape[inputs] != 1 &&
         w.shape.back() != 1 && w.strides.back() != 1 && w.strides[inputs] != 1 && w.strides[inputs] != taps;
}

}  // namespace

Graph pack_weights(const Graph& graph) {
  const std::vector<bool> frozen = frozen_nodes(graph);
  return rewrite(graph, [&](const Site& site) -> Value {
    const auto* matmul = site.node.as<op::MatMul>();
    const auto* conv = site.node.as<op::Conv>();
    const bool unpacked = (matmul && !matmul->packed_columns) || (conv && !conv->packed_columns);
    // A product of frozen values runs once, and packing would not pay.
    if (!unpacked || frozen[site.id]) return {};
    if (!frozen[site.node.operands[1]] && !(conv && is_scattered(site, *conv))) return {};
    if (conv) return packed_conv(site, *conv);
    return site.builder.add(op::MatMul{site.operands[1].size(-1)}, {site.operands[0], in_panels(site.operands[1])});
  });
}

}  // namespace fusee
