// The inverse of pack_weights, so that a dumped graph can be compiled or interpreted again.
#include <utility>

#include "cpu/layout.h"
#include "cpu/passes.h"
#include "cpu/winograd_transform.h"
#include "ops/views.h"
#include "passes/rewrite.h"
#include "support/error.h"

namespace fusee::cpu {
namespace {

/// [batch..., panels, steps, width] as [batch..., depth, columns].
Value out_of_panels(Value w, const Dim& depth, const Dim& columns) {
  const int step = op::step_elements(w.dtype());
  const int panel_columns = panel_width(w.dtype()) / step;
  require(w.size(-1) == panel_width(w.dtype()) && w.size(-3) == ceil_div(columns, panel_columns),
          "the panels of {} do not hold {} columns", to_string(w.type()), to_string(columns));
  require(w.size(-2) * step == depth, "the packed weights {} do not fit an inner size of {}", to_string(w.type()),
          to_string(depth));
  const int first = w.rank() - 3;
  ops::Axes order = ops::axis_range(0, first);
  order.insert(order.end(), {first + 1, first + 3, first, first + 2});
  const Value by_row = permute(ops::split_axis(w, first + 2, panel_columns, step), order);
  return slice(ops::merge_axes(ops::merge_axes(by_row, first + 2), first), first + 1, 0, columns);
}

/// From the [planes, C, O] of a transformed filter to its [taps, C, O].
Value untransformed(const Winograd& winograd, Value filter) {
  const Value inverse = for_both_axes(filter.builder(), winograd.to_filter(), DType::kF64);
  const Value planes = cast(ops::merge_axes(filter, 1), DType::kF64);
  const Value taps = cast(filter.builder().add(op::MatMul{}, {inverse, planes}), filter.dtype());
  return ops::split_axis(taps, 1, filter.size(1), filter.size(2));
}

/// The unpacked filter of a Winograd convolution, as [taps, C, O].
Value winograd_filter(const Site& site, const op::Conv& conv) {
  require(Winograd::applies(conv, conv.winograd),
          "winograd is 2 or 4, for weights in one group and a 3 x 3 window with no stride or dilation");
  const Winograd winograd(conv.winograd);
  const bool has_taps = site.operands.size() == 3;
  const Value w = site.operands.back();
  require(w.rank() == 4 && w.size(0) == (has_taps ? Winograd::kTaps * Winograd::kTaps : winograd.planes()),
          "{} does not hold the matrices of a filter for winograd={}", to_string(w.type()), conv.winograd);
  const Value matrices = out_of_panels(w, site.operands[0].size(-1), *conv.packed_columns);
  return has_taps ? matrices : untransformed(winograd, matrices);
}

Value unpacked_conv(const Site& site, op::Conv conv) {
  const Value x = site.operands[0];
  const Value w = site.operands[1];
  const std::optional<Dim> channels = exact_div(x.size(-1), conv.groups);
  require(channels && (conv.winograd != 0 || w.size(0) == conv.groups), "the packed weights {} are not in {} groups",
          to_string(w.type()), conv.groups);
  Shape shape;
  for (const op::WindowAxis& axis : conv.window) shape.emplace_back(axis.size);
  shape.push_back(*channels);
  const Value filter = conv.winograd != 0 ? winograd_filter(site, conv)
                                          : transpose(out_of_panels(w, numel(shape), *conv.packed_columns), 0, 1);
  shape.push_back(site.node.type.shape.back());
  std::vector operands{x, reshape(filter, shape)};
  if (x.dtype() == DType::kU8) operands.push_back(site.operands[2]);
  conv.packed_columns.reset();
  conv.winograd = 0;
  return site.builder.add(std::move(conv), operands);
}

Value unpacked_quantized(const Site& site, op::Dequantize encoding) {
  const Dim rows = *std::exchange(encoding.packed_rows, std::nullopt);
  std::vector<Value> operands = site.operands;
  for (Value& x : operands) {
    const int word = x.id() == site.operands[0].id() && encoding.bits != 16 ? 4 : 1;
    require(x.size(0) == ceil_div(rows, kQuantizedPanel) && x.size(2) == word * kQuantizedPanel,
            "the panels of {} do not hold {} rows", to_string(x.type()), to_string(rows));
    const Value by_row = transpose(ops::split_axis(x, 2, kQuantizedPanel, word), 1, 2);
    x = slice(ops::merge_axes(ops::merge_axes(by_row, 2), 0), 0, 0, rows);
  }
  return site.builder.add(encoding, operands);
}

/// The node that merges chunks has all that it takes to do without them.
Value whole_attention(const Site& site, op::Attention attention) {
  if (attention.gives_chunks())
    return broadcast_to(constant(site.builder, site.node.type.dtype, 0.0), site.node.type.shape);
  attention.chunk = 0;
  attention.merges_chunks = false;
  return site.builder.add(attention, std::span(site.operands).first(site.operands.size() - 1));
}

}  // namespace

bool has_packed_weights(const Node& node) {
  if (const auto* encoding = node.as<op::Dequantize>()) return encoding->packed_rows.has_value();
  if (const auto* attention = node.as<op::Attention>()) return attention->chunk != 0;
  return node.is<op::MatMul>() ? node.as<op::MatMul>()->packed_columns.has_value()
                               : node.is<op::Conv>() && node.as<op::Conv>()->packed_columns.has_value();
}

Graph unpack_weights(const Graph& graph) {
  std::vector<int> uses = count_uses(graph);
  for (const Node& node : graph.nodes) {
    if (node.is<op::Attention>() && node.as<op::Attention>()->merges_chunks) --uses[node.operands.back()];
  }
  for (NodeId id = 0; id < graph.size(); ++id) {
    const auto* attention = graph[id].as<op::Attention>();
    require(!attention || !attention->gives_chunks() || uses[id] == 0, "the chunks of an attention can only be merged");
  }
  return rewrite(graph, [](const Site& site) -> Value {
    if (!has_packed_weights(site.node)) return {};
    if (const auto* conv = site.node.as<op::Conv>()) return unpacked_conv(site, *conv);
    if (const auto* encoding = site.node.as<op::Dequantize>()) return unpacked_quantized(site, *encoding);
    if (const auto* attention = site.node.as<op::Attention>()) return whole_attention(site, *attention);
    const op::MatMul& matmul = *site.node.as<op::MatMul>();
    const Value a = site.operands[0];
    return site.builder.add(op::MatMul{.pairs = matmul.pairs, .left_block = matmul.left_block},
                            {a, out_of_panels(site.operands[1], a.size(-1), *matmul.packed_columns)});
  });
}

}  // namespace fusee::cpu
