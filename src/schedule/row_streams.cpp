#include "schedule/row_streams.h"

#include <algorithm>

namespace fusee {
namespace {

/// The instructions for each vector of a stage that can prefetch, and 0 for any other.
int room_in(const Stage& stage) {
  if (stage.kind != Stage::Kind::kMap || provably_le(stage.columns, 15)) return 0;
  int cost = 1;
  for (const Expr& expr : stage.store.value.exprs) cost += expr.kind == Expr::Kind::kApply ? info(expr.op).cost : 0;
  return cost;
}

}  // namespace

RowStreams row_streams(const Kernel& kernel) {
  constexpr size_t kMostStreams = 6;
  const auto* loops = std::get_if<LoopKernel>(&kernel.body);
  if (!loops || loops->stages.size() == 1 || loops->rows == 1) return {};
  const auto host = std::ranges::max_element(loops->stages, {}, room_in);
  if (room_in(*host) == 0) return {};

  RowStreams streams{static_cast<size_t>(host - loops->stages.begin())};
  const auto add = [&](int buffer, const Dim& position) {
    const bool by_rows =
        position.indices() == (1U << kRow | 1U << kColumn) && stride_along(position, kColumn) == Dim(1);
    if (!by_rows || kernel.buffers[buffer].scratch_offset || streams.starts.size() == kMostStreams) return;
    const Dim start = substitute_index(position, kColumn, 0);
    const auto same = [&](const Access& known) { return known.buffer == buffer && known.position == start; };
    if (std::ranges::none_of(streams.starts, same)) streams.starts.push_back({buffer, start});
  };
  for (const Stage& stage : loops->stages) {
    if (stage.columns != host->columns) continue;
    for (const Expr& expr : stage.store.value.exprs) {
      if (expr.kind == Expr::Kind::kLoad) add(expr.buffer, expr.position);
    }
    add(stage.store.target.buffer, stage.store.target.position);
  }
  return streams;
}

}  // namespace fusee
