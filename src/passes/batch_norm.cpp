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

class BatchNormFolder {
 public:
  explicit BatchNormFolder(const Graph& graph)
      : graph_(graph), frozen_(frozen_nodes(graph)), uses_(count_uses(graph)) {}

  /// (conv(x, w) + bias) * scale is conv(x, w * scale) + bias * scale.
  Value operator()(const Site& site) const {
    if (!site.node.is(ScalarOp::kMul) || !frozen_source(site.node.operands[1])) return {};
    NodeId id = site.node.operands[0];
    Value conv = site.operands[0];
    Value bias;
    if (graph_[id].is(ScalarOp::kAdd) && uses_[id] == 1 && frozen_source(graph_[id].operands[1])) {
      if (conv.rank() > 0) bias = per_channel(conv.operand(1));
      if (!bias) return {};
      id = graph_[id].operands[0];
      conv = conv.operand(0);
    }
    const auto* attributes = graph_[id].as<op::Conv>();
    if (!attributes || attributes->packed_columns || attributes->pairs) return {};
    if (uses_[id] != 1 || !frozen_[graph_[id].operands[1]]) return {};
    Value scale = per_channel(site.operands[1]);
    if (!scale) return {};
    scale = checked_scale(scale, site.node.origin);
    site.builder.set_origin(graph_[id].origin);
    const Value folded = site.builder.add(*attributes, {conv.operand(0), conv.operand(1) * scale});
    return bias ? folded + bias * scale : folded;
  }

 private:
  /// A broadcast over a symbolic batch is not frozen itself.
  bool frozen_source(NodeId id) const { return frozen_[graph_[id].is<op::View>() ? graph_[id].operands[0] : id]; }

  const Graph& graph_;
  std::vector<bool> frozen_;
  std::vector<int> uses_;
};

}  // namespace

Graph fold_batch_norm(const Graph& graph) { return rewrite(graph, BatchNormFolder(graph)); }

}  // namespace fusee
