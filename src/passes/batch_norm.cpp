// The pass that folds a frozen scale for each channel, as of batch norm, into a convolution's weights.
#include "ops/math.h"
#include "passes/frozen.h"
#include "passes/passes.h"
#include "passes/rewrite.h"

namespace fusee {
namespace {

/// x as a vector over its last axis, if it varies along no other.
Value per_channel(Value x) {
  const op::View spread = as_view(x);
  for (int axis = 0; axis + 1 < x.rank(); ++axis) {
    if (spread.shape[axis] != 1 && spread.strides[axis] != 0) return {};
  }
  return view(x.node().is<op::View>() ? x.operand(0) : x, {{x.size(-1)}, {spread.strides.back()}, spread.offset});
}

/// The scale, after a check that faults if it is infinite. Scaled weights would then add infinities of both signs, and
/// give NaN for a result that is infinite. The check runs when the weights are prepared.
Value checked_scale(Value scale, const Origin& origin) {
  scale.builder().set_origin(
      {origin.op + " (an infinite scale cannot be folded into a convolution's weights; turn freeze off)",
       origin.module});
  return ops::checked(scale, ~ops::is_inf(scale));
}

bool holds_integers(Value x) {
  while (x.node().is<op::View>()) x = x.operand(0);
  return x.node().is(ScalarOp::kCast) && is_integer(x.operand(0).dtype());
}

}  // namespace

Graph fold_batch_norm(const Graph& graph) {
  const std::vector<bool> frozen = frozen_nodes(graph);
  const std::vector<int> uses = count_uses(graph);
  // Looks through a view, because a broadcast over a symbolic batch is not frozen itself.
  const auto frozen_source = [&](NodeId id) { return frozen[graph[id].is<op::View>() ? graph[id].operands[0] : id]; };
  // (conv(x, w) + bias) * scale is conv(x, w * scale) + bias * scale.
  return rewrite(graph, [&](const Site& site) -> Value {
    if (!site.node.is(ScalarOp::kMul) || !frozen_source(site.node.operands[1])) return {};
    NodeId id = site.node.operands[0];
    Value conv = site.operands[0];
    Value bias;
    if (graph[id].is(ScalarOp::kAdd) && uses[id] == 1 && frozen_source(graph[id].operands[1])) {
      if (conv.rank() > 0) bias = per_channel(conv.operand(1));
      if (!bias) return {};
      id = graph[id].operands[0];
      conv = conv.operand(0);
    }
    const auto* attributes = graph[id].as<op::Conv>();
    if (!attributes || attributes->packed_columns || !is_float(conv.dtype())) return {};
    if (is_half(conv.operand(1).dtype())) return {};
    if (uses[id] != 1 || !frozen[graph[id].operands[1]]) return {};
    if (holds_integers(conv.operand(1))) return {};  // Their sums are exact, and must stay so.
    Value scale = per_channel(site.operands[1]);
    if (!scale) return {};
    scale = checked_scale(scale, site.node.origin);
    Origin origin = graph[id].origin;
    if (origin.op != site.node.origin.op) origin.op += std::string(kOpSeparator) + site.node.origin.op;
    site.builder.set_origin(std::move(origin));
    const Value folded = site.builder.add(*attributes, {conv.operand(0), conv.operand(1) * scale});
    return bias ? folded + bias * scale : folded;
  });
}

}  // namespace fusee
