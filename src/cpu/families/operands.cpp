#include "cpu/families/operands.h"

#include <algorithm>

#include "graph/view.h"
#include "support/error.h"

namespace fusee::cpu {

Readable linear_in(std::vector<Variable> variables) {
  return [variables = std::move(variables)](const Dim& position) {
    return std::ranges::all_of(variables, [&](Variable v) { return stride_along(position, v).has_value(); });
  };
}

Access locate(const KernelRequest& request, size_t operand, const Dim& position, const Readable& readable) {
  constexpr int kMaxViews = 3;
  const Graph& graph = request.graph;
  Access deep{request.node().operands[operand], position};
  for (int views = 0; views < kMaxViews && graph[deep.buffer].is<op::View>(); ++views) {
    const Node& view = graph[deep.buffer];
    deep = {view.operands[0], source_position(*view.as<op::View>(), deep.position)};
  }
  deep.position = without_promises(deep.position);
  return readable(deep.position) ? deep : Access{request.dense_operand(operand).buffer, without_promises(position)};
}

Dim take_stride(Access& access, Variable variable) {
  const std::optional<Dim> stride = stride_along(access.position, variable);
  invariant(stride.has_value(), "a contraction's operand is not linear");
  access.position = substitute_index(access.position, variable, 0);
  return *stride;
}

Matrix locate_matrix(const KernelRequest& request, size_t operand, const Dim& position) {
  Matrix result{locate(request, operand, position, linear_in({kTap, kDepth, kColumn}))};
  result.tap_stride = take_stride(result.start, kTap);
  result.depth_stride = take_stride(result.start, kDepth);
  result.column_stride = take_stride(result.start, kColumn);
  return result;
}

}  // namespace fusee::cpu
