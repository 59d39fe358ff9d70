// The pass that takes a recurrent network's input projection out of its loop.
#include "graph/nesting.h"
#include "ops/views.h"
#include "passes/frozen.h"
#include "passes/passes.h"
#include "passes/rewrite.h"

namespace fusee {
namespace {

/// Whether the node goes up by one on each trip of its loop.
bool counts_trips(const Graph& graph, const Nesting& nesting, NodeId id) {
  while (graph[id].is(ScalarOp::kCast) || graph[id].is<op::View>()) id = graph[id].operands[0];
  if (!graph[id].is<op::State>()) return graph[id].is<op::Loop>() && graph[id].as<op::Loop>()->trips != Dim(1);
  const std::vector<NodeId>& pairs = graph[nesting[nesting.loop_of(id)].end].operands;
  size_t place = 2;
  while (pairs[place] != id) place += 2;
  const Node& next = graph[pairs[place + 1]];
  if (!next.is(ScalarOp::kAdd) || next.operands[0] != id) return false;
  const auto* step = graph[next.operands[1]].as<op::Constant>();
  return step && step->value == Scalar(int64_t{1});
}

}  // namespace

Graph hoist_projections(const Graph& graph) {
  const Nesting nesting(graph);
  const std::vector<bool> frozen = frozen_nodes(graph);
  return rewrite(graph, [&](const Site& site) -> Value {
    if (!site.node.is<op::MatMul>() || site.node.type.rank() != 2 || !frozen[site.node.operands[1]]) return {};
    const Node& row = graph[site.node.operands[0]];
    if (!row.is<op::Gather>() || row.operands.size() != 2 || graph[row.operands[1]].type.rank() != 0) return {};
    const NodeId sequence = row.operands[0];
    if (frozen[sequence] || nesting.loop_of(sequence) == nesting.loop_of(site.id) ||
        !counts_trips(graph, nesting, row.operands[1])) {
      return {};
    }
    const Value x = site.operands[0].operand(0);
    const Value all = site.builder.add(site.node.op, {ops::merge_axes(x, 0), site.operands[1]});
    return site.builder.add(row.op, {ops::split_axis(all, 0, x.size(0), x.size(1)), site.operands[0].operand(1)});
  });
}

}  // namespace fusee
