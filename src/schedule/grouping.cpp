#include "schedule/grouping.h"

#include <algorithm>
#include <utility>

#include "graph/data_sizes.h"
#include "schedule/carrying.h"
#include "schedule/element_formula.h"
#include "schedule/fusion.h"
#include "schedule/loop_nest.h"

namespace fusee {
namespace {

static_assert(kMaxLoopDepth <= Loop::kMaxDepth);

constexpr size_t kMaxStages = 16;
/// How many launches back a sibling may be. Joining one makes a result live longer.
constexpr int kSiblingReach = 6;

bool reads_own_row(const Stage& stage, const RowLoops& kernel) {
  for (const Expr& expr : stage.store.value.exprs) {
    for (const Stage& earlier : kernel.stages) {
      if (expr.kind == Expr::Kind::kLoad && expr.buffer == earlier.store.target.buffer &&
          !provably_within(expr.position - Dim::index(kRow, kernel.rows) * earlier.row_length(),
                           earlier.row_length())) {
        return false;
      }
    }
  }
  return true;
}

bool loads(const RowLoops& kernel, const std::function<bool(const Expr&)>& test) {
  return std::ranges::any_of(kernel.stages, [&](const Stage& stage) {
    return std::ranges::any_of(stage.store.value.exprs,
                               [&](const Expr& expr) { return expr.kind == Expr::Kind::kLoad && test(expr); });
  });
}

class Grouper {
 public:
  Grouper(const Graph& graph, const Nesting& nesting, Carrying carrying, const Backend& backend,
          const FusionPolicy& policy)
      : graph_(graph),
        nesting_(nesting),
        carrying_(std::move(carrying)),
        backend_(backend),
        policy_(policy),
        writer_(Grouping::first_loop_copy(graph) + carrying_.copies.size(), -1) {}

  Grouping group() {
    std::vector<BufferId> outputs;
    for (const Output& output : graph_.outputs) outputs.push_back(without_reshapes(graph_, output.node));
    Fusion fusion = choose_fusion(graph_, nesting_, outputs, backend_, policy_);
    candidates_ = std::move(fusion.candidates);
    for (const NodeId id : nesting_.running_order(graph_)) {
      if (!fusion.stored[id] || graph_[id].is<op::Parameter>()) continue;
      if (graph_[id].is<op::Loop>()) begin_loop(fusion, id);
      if (graph_[id].is<op::Repeat>()) end_loop();
      if (graph_[id].is<op::ReadSizes>()) read_sizes(fusion, id);
      if (const auto* assertion = graph_[id].as<op::Assert>()) phase_.requirements.push_back(assertion->requirement);
      if (is_control(graph_[id].op) || graph_[id].type.numel() == 0) continue;
      if (fusion.contraction[id] >= 0) {
        Launch launch = own_launch(fusion, fusion.contraction[id], id);
        note_sibling_product(fusion.contraction[id]);
        start(std::move(launch), std::nullopt);
      } else if (is_reordering(graph_[id])) {
        start(own_launch(fusion, id, id), std::nullopt);
      } else {
        std::vector<LoopNest> nests = loop_nests(graph_, fusion, id, backend_);
        if (carrying_.appends.contains(id)) nests.erase(nests.begin());
        for (LoopNest& nest : nests) place(std::move(nest));
      }
    }

    // Each output is a buffer of its own.
    std::vector<bool> taken(graph_.size());
    for (size_t i = 0; i < outputs.size(); ++i) {
      const NodeId id = outputs[i];
      if (taken[id] || graph_[id].is<op::Parameter>()) {
        outputs[i] = Grouping::output_copy(graph_, static_cast<int>(i));
        place(copy_nest(graph_[id].type, id, outputs[i]));
      }
      taken[id] = true;
    }
    for (int index = 0; index < count(); ++index) {
      if (open_[index]) launches_[index].kernel = backend_.kernel_for(std::move(open_[index]->loops));
    }
    if (has_phases(graph_)) end_phase(Phase::Then::kGoOn, 0);
    std::erase_if(loops_, [](const LaunchLoop& loop) { return loop.begin == loop.end; });
    return {std::move(launches_),        std::move(outputs),           std::move(candidates_), std::move(loops_),
            std::move(carrying_.copies), std::move(carrying_.aliases), std::move(phases_)};
  }

 private:
  /// A launch that can take more stages, and gets its kernel only at the end.
  struct Open {
    RowLoops loops;
    /// The launch's only nest, as long as it can still be split into other rows.
    std::optional<LoopNest> movable;
  };

  /// A launch's kernel with one more stage.
  struct Joined {
    RowLoops kernel;
    std::string_view obstacle;
    bool worthwhile = true;
  };

  int count() const { return static_cast<int>(launches_.size()); }
  const RowLoops& loops(int launch) const { return open_[launch]->loops; }

  void start(Launch launch, std::optional<Open> open) {
    writer_[launch.writes[0]] = count();
    launch.loop = open_loops_.empty() ? kNoLoop : loops_[open_loops_.back()].index;
    launches_.push_back(std::move(launch));
    open_.push_back(std::move(open));
  }

  void end_phase(Phase::Then then, NodeId node) {
    phase_.then = then;
    first_joinable_ = phase_.end = count();
    phases_.push_back({std::exchange(phase_, {}), node});
  }

  /// The sizes get a step of their own, which is the last of its phase.
  void read_sizes(const Fusion& fusion, NodeId id) {
    LoopNest nest = std::move(loop_nests(graph_, fusion, id, backend_)[0]);
    nest.whole = false;
    place(std::move(nest));
    phase_.symbols = symbols_defined_by(graph_[id].op);
    end_phase(Phase::Then::kReadSizes, id);
  }

  /// Ends the phase before a loop, or the last of its trip. The sizes of each state, and of its finals, become those of
  /// its first or its next value.
  void end_phase_of_loop(Phase::Then then, NodeId loop) {
    const std::vector<NodeId>& pairs = graph_[nesting_[loop].end].operands;
    for (size_t i = 2; i < pairs.size(); i += 2) {
      const Node& state = graph_[pairs[i]];
      const Shape& shape = graph_[then == Phase::Then::kBeginLoop ? state.operands[0] : pairs[i + 1]].type.shape;
      const auto assign = [&](const Node& defining) {
        const std::vector<int> symbols = symbols_defined_by(defining.op);
        for (size_t k = 0; k < symbols.size(); ++k)
          phase_.assignments.push_back({symbols[k], shape[state.as<op::State>()->axes[k]]});
      };
      assign(state);
      for (const NodeId result : nesting_[loop].results) {
        if (graph_[result].operands[1] == pairs[i]) assign(graph_[result]);
      }
    }
    end_phase(then, loop);
  }

  void begin_loop(const Fusion& fusion, NodeId id) {
    const Carrying::Loop& carried = carrying_.loops.at(id);
    for (const NodeId state : carried.started) {
      if (graph_[state].type.numel() != 0) place(std::move(loop_nests(graph_, fusion, state, backend_)[0]));
    }
    for (const Carrying::Copy& copy : carried.before) place(copy_nest(*copy.type, copy.source, copy.target));
    if (carried.has_phases) end_phase_of_loop(Phase::Then::kBeginLoop, id);
    first_joinable_ = count();
    open_loops_.push_back(loops_.size());
    loops_.push_back({count(), count(), graph_[id].as<op::Loop>()->trips.value_or(INT64_MAX), id,
                      carried.first_condition, carried.next_condition});
  }

  void end_loop() {
    LaunchLoop& loop = loops_[open_loops_.back()];
    for (const Carrying::Copy& copy : carrying_.loops.at(loop.index).after_trip) {
      if (copy.type->numel() == 0) continue;
      // A copy's buffers are its source and its target.
      if (copy.stacks) loop.cursors.push_back({count(), 1, copy.type->bytes()});
      place(copy_nest(*copy.type, copy.source, copy.target));
    }
    if (carrying_.loops.at(loop.index).has_phases) end_phase_of_loop(Phase::Then::kEndTrip, loop.index);
    open_loops_.pop_back();
    first_joinable_ = loop.end = count();
  }

  /// For a node that needs a kernel of its own. `root` is the node, or the end of its epilogue.
  Launch own_launch(const Fusion& fusion, NodeId id, NodeId root) const {
    Launch launch{.writes = {root}, .nodes = {id}};
    const auto formula = [&](NodeId of, const Dim& position) {
      FusedFormula fused = element_formula(graph_, fusion, root, of, position);
      launch.nodes.insert(launch.nodes.end(), fused.nodes.begin(), fused.nodes.end());
      return std::move(fused.formula);
    };
    launch.kernel = backend_.kernel_for(
        {graph_, id, [&](const Dim& position) { return ElementStore{formula(root, position), {root, position}}; },
         [&](size_t operand, const Dim& position) { return formula(graph_[id].operands[operand], position); }});
    return launch;
  }

  /// Records an illegal candidate, so that reports can say why two products of one input, such as Q and K, are not
  /// fused.
  void note_sibling_product(NodeId id) {
    const auto input_of = [&](NodeId product) {
      const bool is_product = is_any<op::MatMul, op::Conv>(graph_[product]);
      return is_product ? without_reshapes(graph_, graph_[product].operands[0]) : kNoBuffer;
    };
    const BufferId input = input_of(id);
    for (int index = count() - 1; index >= std::max(count() - kSiblingReach, first_joinable_); --index) {
      const std::vector<NodeId>& nodes = launches_[index].nodes;
      if (input == kNoBuffer || nodes.empty() || input_of(nodes[0]) != input) continue;
      candidates_.push_back({FusionCandidate::Kind::kSibling, nodes[0], id, "a kernel holds one matrix product"});
      return;
    }
  }

  void place(LoopNest nest) {
    if (nest.elements == 0 && !nest.rows) return;
    RowLoops alone = best_split(nest, backend_);
    if (policy_.fuse && nest.whole && nest.target() < graph_.size()) {
      NodeId latest = -1;
      for (const Expr& expr : nest.stage.store.value.exprs) {
        if (expr.kind != Expr::Kind::kLoad) continue;
        if (latest < 0 || std::pair(writer_[expr.buffer], expr.buffer) > std::pair(writer_[latest], latest)) {
          latest = expr.buffer;
        }
      }
      if (latest >= 0 && (join_producer(latest, nest, alone) || join_sibling(writer_[latest], nest, alone))) return;
    }
    Launch launch{{}, {nest.target()}, nest.target_offset, nest.nodes};
    if (!nest.whole) {
      launch.kernel = backend_.kernel_for(std::move(alone));
      return start(std::move(launch), std::nullopt);
    }
    Open open{std::move(alone)};
    if (!nest.rows) open.movable = std::move(nest);
    start(std::move(launch), std::move(open));
  }

  /// Adds the nest to the last launch that it reads from. All else that it reads is ready by then.
  bool join_producer(NodeId producer, const LoopNest& nest, const RowLoops& alone) {
    const int index = writer_[producer];
    if (index < first_joinable_ || !open_[index] || (open_[index]->movable && !nest.rows)) return false;
    Joined joined = with_stage(index, nest, alone, nest.rows.value_or(1));
    const FusionCandidate candidate{FusionCandidate::Kind::kRows, producer, nest.target(), joined.obstacle};
    return conclude(policy_.decide(candidate, joined.worthwhile), index, nest, std::move(joined.kernel));
  }

  /// Adds the nest to the last launch after `ready` that reads one of its large inputs.
  bool join_sibling(int ready, const LoopNest& nest, const RowLoops& alone) {
    for (int index = count() - 1; index > ready && index >= std::max(count() - kSiblingReach, first_joinable_);
         --index) {
      const NodeId shared = open_[index] ? shared_input(nest, loops(index)) : -1;
      if (shared < 0) continue;
      Joined joined = with_stage(index, nest, alone, sibling_rows(nest, alone, loops(index)));
      const bool expected = joined.obstacle.empty() && joined.worthwhile && reads_again(joined.kernel, shared) &&
                            backend_.worth_reading_once(graph_[shared].type.bytes(), joined.kernel.rows);
      const FusionCandidate candidate{FusionCandidate::Kind::kSibling, launches_[index].writes.back(), nest.target(),
                                      joined.obstacle, true};
      return conclude(policy_.decide(candidate, expected), index, nest, std::move(joined.kernel));
    }
    return false;
  }

  NodeId shared_input(const LoopNest& nest, const RowLoops& kernel) const {
    for (const Expr& expr : nest.stage.store.value.exprs) {
      if (expr.kind == Expr::Kind::kLoad &&
          2 * backend_.hinted(graph_[expr.buffer].type.numel()) >= backend_.hinted(nest.elements) &&
          loads(kernel, [&](const Expr& load) { return load.buffer == expr.buffer; })) {
        return expr.buffer;
      }
    }
    return -1;
  }

  /// Whether the last stage reads the same elements of `buffer` as an earlier one.
  static bool reads_again(const RowLoops& kernel, NodeId buffer) {
    const RowLoops earlier{kernel.rows, {kernel.stages.begin(), kernel.stages.end() - 1}};
    return loads({kernel.rows, {kernel.stages.back()}}, [&](const Expr& last) {
      return last.buffer == buffer &&
             loads(earlier, [&](const Expr& load) { return load.buffer == buffer && load.position == last.position; });
    });
  }

  Dim sibling_rows(const LoopNest& nest, const RowLoops& alone, const RowLoops& other) const {
    if (nest.rows || alone.rows != 1) return alone.rows;
    if (other.rows != 1) return other.rows;
    // Both nests are one long row, which would leave the cache between the stages, so find shorter rows.
    for (int64_t length = 2048; length >= 128; length /= 2) {
      if (std::optional<Dim> rows = exact_div(nest.elements, length)) return std::move(*rows);
    }
    const Shape& shape = graph_[nest.target()].type.shape;
    return shape.empty() ? 1 : numel(std::span(shape).first(shape.size() - 1));
  }

  /// Tries to add `nest` to launch `index` as its last stage. `rows` is used only if that launch is movable.
  Joined with_stage(int index, const LoopNest& nest, const RowLoops& alone, const Dim& rows) const {
    constexpr std::string_view kOtherRows = "the two do not divide into the same rows";
    Joined joined{loops(index)};
    if (joined.kernel.stages.size() >= kMaxStages) return {.obstacle = "the kernel would have too many stages"};
    if (const std::optional<LoopNest>& first = open_[index]->movable) {
      std::optional<Stage> stage = split_into_rows(*first, rows);
      if (!stage) return {.obstacle = kOtherRows};
      joined.worthwhile = backend_.worth_sharing_rows(*stage, rows, loops(index));
      joined.kernel = {rows, {std::move(*stage)}};
    }
    std::optional<Stage> stage = split_into_rows(nest, joined.kernel.rows);
    if (!stage) return {.obstacle = kOtherRows};
    if (!reads_own_row(*stage, joined.kernel)) return {.obstacle = "the consumer reads other rows than its own"};
    joined.worthwhile = joined.worthwhile && backend_.worth_sharing_rows(*stage, joined.kernel.rows, alone);
    joined.kernel.stages.push_back(std::move(*stage));
    return joined;
  }

  bool conclude(const FusionCandidate& candidate, int index, const LoopNest& nest, RowLoops joined) {
    candidates_.push_back(candidate);
    if (!candidate.fused) return false;
    Launch& launch = launches_[index];
    open_[index] = Open{std::move(joined)};
    writer_[nest.target()] = index;
    launch.writes.push_back(nest.target());
    launch.nodes.insert(launch.nodes.end(), nest.nodes.begin(), nest.nodes.end());
    return true;
  }

  const Graph& graph_;
  const Nesting& nesting_;
  Carrying carrying_;
  const Backend& backend_;
  const FusionPolicy& policy_;
  std::vector<int> writer_;  ///< For each buffer, the last launch that writes it.
  std::vector<Launch> launches_;
  std::vector<std::optional<Open>> open_;
  std::vector<FusionCandidate> candidates_;
  std::vector<LaunchLoop> loops_;
  std::vector<size_t> open_loops_;
  std::vector<LaunchPhase> phases_;
  Phase phase_;             ///< The one that has not ended yet.
  int first_joinable_ = 0;  ///< The first launch since a loop or a phase began or ended.
};

}  // namespace

Grouping group_into_kernels(const Graph& graph, const Backend& backend, const FusionPolicy& policy) {
  const Nesting nesting(graph);
  if (nesting.size() == 0) return Grouper(graph, nesting, {}, backend, policy).group();
  const Graph plain = with_captures_as_views(graph);
  return Grouper(plain, nesting, plan_carrying(plain, nesting, Grouping::first_loop_copy(graph)), backend, policy)
      .group();
}

bool Launch::may_fault(const Graph& graph) const {
  return std::ranges::any_of(nodes, [&](NodeId id) { return graph[id].may_fault(); });
}

const Type& Grouping::type_of(const Graph& graph, BufferId id) const {
  if (id < graph.size()) return graph[id].type;
  const BufferId first = first_loop_copy(graph);
  return graph[id < first ? graph.outputs[(id - graph.size()) / 2].node : loop_copies[id - first]].type;
}

void Grouping::remove_empty_launches() {
  std::vector<int> kept_before{0};
  for (const Launch& launch : launches) kept_before.push_back(kept_before.back() + (launch.writes.empty() ? 0 : 1));
  for (LaunchLoop& loop : loops) {
    loop.begin = kept_before[loop.begin];
    loop.end = kept_before[loop.end];
    for (Loop::Cursor& cursor : loop.cursors) cursor.step = kept_before[cursor.step];
  }
  for (LaunchPhase& each : phases) each.phase.end = kept_before[each.phase.end];
  std::erase_if(launches, [](const Launch& launch) { return launch.writes.empty(); });
}

}  // namespace fusee
