#include "schedule/grouping.h"

#include <algorithm>

#include "schedule/contractions.h"
#include "schedule/fusion.h"
#include "schedule/loop_nest.h"

namespace fusee {
namespace {

constexpr size_t kMaxStages = 16;

class Grouper {
 public:
  Grouper(const Graph& graph, const CostModel& costs, bool fuse)
      : graph_(graph), costs_(costs), fuse_(fuse), writer_(graph.size() + graph.outputs.size(), -1) {}

  Grouping group() {
    std::vector<int> outputs;
    for (const Output& output : graph_.outputs) outputs.push_back(without_reshapes(graph_, output.node));
    const Fusion fusion = choose_fusion(graph_, outputs, fuse_);
    for (NodeId id = 0; id < graph_.size(); ++id) {
      if (!fusion.stored[id] || graph_[id].is<op::Parameter>() || graph_[id].type.numel() == 0) continue;
      if (fusion.contraction[id] >= 0) {
        Launch launch{.writes = {id}};
        launch.kernel = contraction_kernel(graph_, fusion, id, launch.fault_origins);
        start(std::move(launch), std::nullopt);
      } else {
        for (LoopNest& nest : loop_nests(graph_, fusion, id)) place(std::move(nest));
      }
    }

    // Each output is a buffer of its own.
    std::vector<bool> taken(graph_.size());
    for (size_t i = 0; i < outputs.size(); ++i) {
      const NodeId id = outputs[i];
      if (taken[id] || graph_[id].is<op::Parameter>()) {
        outputs[i] = graph_.size() + static_cast<int>(i);
        place(copy_nest(graph_, id, outputs[i]));
      }
      taken[id] = true;
    }
    return {std::move(launches_), std::move(outputs)};
  }

 private:
  /// What a launch needs in order to take more stages.
  struct Open {
    /// Its only nest, while no reduction has fixed its rows.
    std::optional<LoopNest> movable;
  };

  void start(Launch launch, std::optional<Open> open) {
    writer_[launch.writes[0]] = static_cast<int>(launches_.size());
    launches_.push_back(std::move(launch));
    open_.push_back(std::move(open));
  }

  void place(LoopNest nest) {
    if (nest.elements == 0 && !nest.rows) return;
    LoopKernel alone = best_split(nest, costs_);
    if (fuse_ && nest.whole && join(nest, alone)) return;
    Launch launch{{std::move(alone)}, {nest.target()}, nest.target_offset, nest.fault_origins};
    if (!nest.whole) return start(std::move(launch), std::nullopt);
    const bool fixed = nest.rows.has_value();
    start(std::move(launch), fixed ? Open{} : Open{std::move(nest)});
  }

  /// Adds the nest to the last launch that it reads from. All else that it reads is ready by then.
  bool join(const LoopNest& nest, const LoopKernel& alone) {
    int last = -1;
    for (const Expr& expr : nest.stage.store.value.exprs) {
      if (expr.kind == Expr::Kind::kLoad) last = std::max(last, writer_[expr.buffer]);
    }
    if (last < 0 || !open_[last]) return false;
    Launch& launch = launches_[last];
    auto& kernel = std::get<LoopKernel>(launch.kernel.body);
    if (kernel.stages.size() >= kMaxStages) return false;

    LoopKernel joined = kernel;
    if (const std::optional<LoopNest>& first = open_[last]->movable) {
      std::optional<Stage> stage = nest.rows ? split_into_rows(*first, *nest.rows) : std::nullopt;
      if (!stage || !costs_.worth_sharing_rows(*stage, *nest.rows, kernel)) return false;
      joined = {*nest.rows, {std::move(*stage)}};
    }
    std::optional<Stage> stage = split_into_rows(nest, joined.rows);
    if (!stage || !reads_own_row(*stage, joined) || !costs_.worth_sharing_rows(*stage, joined.rows, alone))
      return false;

    joined.stages.push_back(std::move(*stage));
    kernel = std::move(joined);
    open_[last] = Open{};
    writer_[nest.target()] = last;
    launch.writes.push_back(nest.target());
    launch.fault_origins.insert(launch.fault_origins.end(), nest.fault_origins.begin(), nest.fault_origins.end());
    return true;
  }

  static bool reads_own_row(const Stage& stage, const LoopKernel& kernel) {
    for (const Expr& expr : stage.store.value.exprs) {
      for (const Stage& earlier : kernel.stages) {
        if (expr.kind == Expr::Kind::kLoad && expr.buffer == earlier.store.target.buffer &&
            !within_row(expr.position, kernel.rows, row_length(earlier))) {
          return false;
        }
      }
    }
    return true;
  }

  const Graph& graph_;
  const CostModel& costs_;
  bool fuse_;
  std::vector<int> writer_;  ///< For each buffer, the last launch that writes it.
  std::vector<Launch> launches_;
  std::vector<std::optional<Open>> open_;
};

}  // namespace

Grouping group_into_kernels(const Graph& graph, const CostModel& costs, bool fuse) {
  return Grouper(graph, costs, fuse).group();
}

std::optional<Dim> within_row(const Dim& position, const Dim& rows, const Dim& row_length) {
  Dim local = position - Dim::index(kRow, rows) * row_length;
  return provably_within(local, row_length) ? std::optional(std::move(local)) : std::nullopt;
}

}  // namespace fusee
