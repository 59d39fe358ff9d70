#include "schedule/reorderings.h"

#include "schedule/fusion.h"

namespace fusee {

Kernel reordering_kernel(const Graph& graph, NodeId id) {
  const Node& node = graph[id];
  const Shape& shape = node.type.shape;
  const auto buffer = [&](size_t i) { return without_reshapes(graph, node.operands[i]); };
  if (const auto* sort = node.as<op::Sort>()) {
    return {SortKernel{*sort, numel(std::span(shape).first(shape.size() - 1)), shape.back(), buffer(0), id}};
  }
  const Shape& index = graph[node.operands[1]].type.shape;
  return {ScatterKernel{*node.as<op::Scatter>(), shape[0], shape[1], index[1], shape[2], index[2] != 1, buffer(0),
                        buffer(1), buffer(2), id}};
}

}  // namespace fusee
