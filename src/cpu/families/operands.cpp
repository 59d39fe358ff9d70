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

std::optional<std::pair<Access, Offsets>> locate_by_offsets(const KernelRequest& request, size_t operand,
                                                            const Dim& position) {
  const Access deep = locate(request, operand, position, [](const Dim& /*position*/) { return true; });
  if (linear_in({kDepth, kColumn})(deep.position)) return std::nullopt;
  const Dim in_first_column = substitute_index(deep.position, kColumn, 0);
  const Dim of_column = deep.position - in_first_column;
  if ((of_column.indices() >> kDepth & 1) != 0) return std::nullopt;
  // Columns that are no neighbours must be gathered, for each block of rows again. That pays only to spare memory.
  const bool repeats =
      nominal(request.operand_type(operand).numel()) > nominal(request.graph[deep.buffer].type.numel());
  if (!repeats && stride_along(of_column, kColumn) != Dim(1)) return std::nullopt;
  return std::pair(Access{deep.buffer}, Offsets{in_first_column, of_column});
}

}  // namespace fusee::cpu
