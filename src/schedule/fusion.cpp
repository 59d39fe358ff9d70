#include "schedule/fusion.h"

#include <algorithm>

#include "graph/view.h"
#include "support/hash.h"

namespace fusee {
namespace {

// LLVM's compile time is superlinear in a kernel's size, and each change of indices multiplies the size of the index
// expressions below it.
constexpr int kMaxKernelSize = 320;
constexpr int kMaxIndexChanges = 5;
constexpr int kLoopSize = 8;  ///< What a fold or a loaded index counts for. It also bounds the loop variables.
constexpr size_t kMaxInlinedPieces = 3;
/// An epilogue over so few columns leaves most lanes idle.
constexpr int kFewColumns = 8;

constexpr std::string_view kInMemory =
    "it is an output, or its consumer is a matrix product, scatter, sort or loop that reads it from memory";

/// The elements from `begin` up to `end` of each row of `period` elements, or of all if that is 0.
struct Stripe {
  Dim period;
  Dim begin;
  Dim end;

  static std::optional<Stripe> of(const op::View& view) {
    Stripe stripe{0, view.offset};
    Dim length = 1;
    for (size_t axis = view.shape.size(); axis-- > 0;) {
      if (view.shape[axis] == 1) continue;
      if (stripe.period != 0) return std::nullopt;
      if (view.strides[axis] == length) {
        length *= view.shape[axis];
      } else {
        stripe.period = view.strides[axis];
      }
    }
    stripe.end = stripe.begin + length;
    return stripe.period == 0 || provably_le(stripe.end, stripe.period) ? std::optional(stripe) : std::nullopt;
  }
};

bool are_disjoint_stripes(const op::View& first, const op::View& second) {
  const std::optional<Stripe> a = Stripe::of(first);
  const std::optional<Stripe> b = Stripe::of(second);
  return a && b && a->period == b->period && (provably_le(a->end, b->begin) || provably_le(b->end, a->begin));
}

/// How the kernels decided so far use a node.
struct Demand {
  int nest = -1;           ///< The one loop nest that uses it; -1 before the first use.
  uint64_t path = 0;       ///< Identifies the indices that it is read at. 0 is the nest's own.
  int changes = 0;         ///< The changes of indices on the way from the nest's root.
  bool repeated = false;   ///< Whether inlining would compute an element more than once.
  bool partial = false;    ///< Whether inlining would leave an element uncomputed.
  bool buffer = false;     ///< Whether a user needs the node in memory.
  NodeId user = -1;        ///< The first node that reads it and is no inlined view.
  bool moved = false;      ///< Whether the indices change on the way from `user`.
  bool overruled = false;  ///< Whether a node on the way from the root is recomputed against the cost model.
  bool amplified = false;  ///< Whether it is repeated even for one reader, as by a broadcast.
  bool uncounted = false;  ///< Whether a reduction, or another nest, reads it more often than the root has elements.
  bool crosses = false;    ///< Whether the node is used inside a loop that does not contain it.
  /// Set if the only use so far is a reduction of this part. A long reduction has another for the rest.
  const op::View* reduced = nullptr;

  bool used() const { return nest >= 0 || buffer; }

  Demand through(uint64_t change) const {
    return {nest,        hash_combine(path, change),
            changes + 1, repeated,
            partial,     false,
            user,        true,
            overruled,   amplified,
            uncounted,   crosses};
  }
};

struct Nest {
  NodeId root;
  NodeId loop;
  bool takes_epilogue;
  int size = 0;
};

int size_in_kernel(const Node& node) {
  if (const auto* elementwise = node.as<op::Elementwise>()) return std::clamp(info(elementwise->op).cost, 1, 32);
  if (node.is<op::Gather>() || node.is<op::Reduce>()) return kLoopSize * static_cast<int>(node.operands.size());
  return static_cast<int>(node.operands.size());
}

bool is_heavy(const Node& node) {
  return node.is<op::Reduce>() || (node.is<op::Elementwise>() && size_in_kernel(node) >= info(ScalarOp::kExp).cost);
}

/// Whether the node pads only outer axes, which costs one test for each vector. Padding along the lanes masks every
/// load, and is several times as expensive.
bool pads_whole_vectors(const Node& node) {
  const auto* pad = node.as<op::Pad>();
  return pad && (pad->before.empty() || (pad->before.back() == 0 && pad->after.back() == 0));
}

bool is_broadcast(const op::View& view) {
  for (size_t axis = 0; axis < view.shape.size(); ++axis) {
    if (view.strides[axis] == 0 && view.shape[axis] != 1) return true;
  }
  return false;
}

/// For a view or an elementwise node. `costs` has those of the nodes before it.
RecomputeCost cost_of_formula(const Graph& graph, const Node& node, std::span<const RecomputeCost> costs) {
  constexpr int kNever = RecomputeCost::kNever;
  const auto* view = node.as<op::View>();
  // What is broadcast stays in the cache.
  if (view && is_broadcast(*view)) return {costs[node.operands[0]].from_parameters, 0};
  const int own = view ? 0 : size_in_kernel(node);
  RecomputeCost cost{own, own};
  NodeId previous = -1;
  for (const NodeId id : node.operands) {
    const RecomputeCost& operand = costs[id];
    cost.from_parameters += operand.from_parameters;
    const bool is_loaded = operand.from_memory == kNever;
    cost.from_memory += is_loaded ? 0 : operand.from_memory;
    if (id == previous) continue;
    previous = id;
    cost.bytes_read += is_loaded ? size_of(graph[id].type.dtype) : operand.bytes_read;
  }
  return {std::min(cost.from_parameters, kNever), std::min(cost.from_memory, kNever),
          std::min(cost.bytes_read, kNever)};
}

std::vector<RecomputeCost> recompute_costs(const Graph& graph) {
  std::vector<RecomputeCost> costs(graph.size(), {RecomputeCost::kNever, RecomputeCost::kNever});
  for (NodeId id = 0; id < graph.size(); ++id) {
    const Node& node = graph[id];
    if (node.operands.empty()) {
      costs[id] = {0, node.is<op::Parameter>() ? RecomputeCost::kNever : 0};
    } else if (node.is<op::View>() || (node.is<op::Elementwise>() && !node.is(ScalarOp::kCopy))) {
      costs[id] = cost_of_formula(graph, node, costs);
    }
  }
  return costs;
}

class FusionChooser {
 public:
  FusionChooser(const Graph& graph, const Nesting& nesting, const Backend& backend, const FusionPolicy& policy)
      : graph_(graph),
        nesting_(nesting),
        backend_(backend),
        policy_(policy),
        costs_(recompute_costs(graph)),
        demands_(graph.size()),
        fusion_{std::vector<bool>(graph.size()), std::vector<NodeId>(graph.size(), -1)} {}

  /// Users come first, so a node's demand is complete when it is reached.
  Fusion choose(std::span<const NodeId> results) {
    for (const NodeId id : results) demands_[id].buffer = true;
    for (NodeId id = graph_.size(); id-- > 0;) {
      const Node& node = graph_[id];
      if (node.is<op::Parameter>()) {
        fusion_.stored[id] = true;
      } else if (is_control(node.op)) {
        place_control(id);
      } else if (!demands_[id].used()) {
        continue;
      } else if (is_any<op::MatMul, op::Conv, op::Attention, op::AttentionGradient>(node)) {
        place_contraction(id);
      } else if (is_reordering(node)) {
        place_reordering(id);
      } else if (inlines(id)) {
        nests_[demands_[id].nest].size += size_in_kernel(node);
        demand_operands(id, demands_[id]);
      } else {
        store(id);
      }
    }
    std::ranges::reverse(fusion_.candidates);
    return std::move(fusion_);
  }

 private:
  bool inlines(NodeId id) {
    const Node& node = graph_[id];
    const Demand& demand = demands_[id];
    if (node.operands.empty()) return !demand.buffer;
    if (node.is<op::View>()) {
      return !demand.buffer && (demand.changes < kMaxIndexChanges || graph_[node.operands[0]].operands.empty());
    }
    // Grouping decides what is fused after a reduction. An explicit copy exists in order to be stored.
    if (demand.user < 0 || node.is(ScalarOp::kCopy) || backend_.reduces_columns(graph_, node)) return false;
    // A scatter may have a single task, so heavy work is better done before it, by all the threads.
    const bool slows_scatter = demand.nest >= 0 && graph_[nests_[demand.nest].root].is<op::Scatter>() && is_heavy(node);
    const bool irregular = demand.moved || demand.repeated || slows_scatter || !node.is<op::Elementwise>();
    const FusionCandidate::Kind kind =
        demand.repeated ? FusionCandidate::Kind::kRecompute : FusionCandidate::Kind::kInline;
    const bool expected = (!demand.repeated || is_cheap_to_repeat(id)) && !slows_scatter;
    // Along a chain, such as a residual stream, each node would otherwise recompute all those before it.
    const std::string_view obstacle =
        demand.overruled && !expected ? "its consumer is recomputed already" : obstacle_to_inlining(node, demand);
    const FusionCandidate candidate = policy_.decide({kind, id, demand.user, obstacle, irregular}, expected);
    demands_[id].overruled |= candidate.fused && !expected;
    const bool one_op = !node.origin.op.empty() && node.origin == graph_[demand.user].origin;
    if (irregular || !one_op || !candidate.fused) fusion_.candidates.push_back(candidate);
    return candidate.fused;
  }

  bool is_cheap_to_repeat(NodeId id) const {
    const Node& node = graph_[id];
    const Demand& demand = demands_[id];
    if (pads_whole_vectors(node) || node.is<op::Dequantize>()) return true;
    if (demand.nest < 0) return false;
    const Node& root = graph_[nests_[demand.nest].root];
    Repetition repetition{costs_[id], size_of(node.type.dtype), demand.amplified,
                          root.is<op::MatMul>() && is_half(node.type.dtype)};
    if (root.is<op::Elementwise>() && !demand.uncounted) repetition.reads = root.type.numel();
    return backend_.worth_repeating(repetition);
  }

  std::string_view obstacle_to_inlining(const Node& node, const Demand& demand) const {
    if (demand.buffer) return kInMemory;
    if (demand.crosses) return FusionCandidate::kOutsideLoop;
    if (node.is<op::Scan>()) return "a scan runs in order, in a kernel of its own";
    // Eager raises for an element that nobody reads, too.
    // A user that repeats some elements, such as a gather or a broadcast, may skip others.
    if ((demand.partial || demand.repeated) && node.may_fault()) {
      return FusionCandidate::kMayRaiseUnread;
    }
    const bool too_large = nests_[demand.nest].size + size_in_kernel(node) > kMaxKernelSize ||
                           (!node.is<op::Elementwise>() && demand.changes >= kMaxIndexChanges) ||
                           (node.is<op::Concat>() && node.operands.size() > kMaxInlinedPieces);
    return too_large ? "the kernel would take too long to compile" : "";
  }

  std::string_view obstacle_to_epilogue(const Node& node, const Demand& demand) const {
    if (demand.buffer) return kInMemory;
    if (demand.crosses) return FusionCandidate::kOutsideLoop;
    if (is_any<op::Attention, op::AttentionGradient>(node)) return "attention takes no epilogue";
    if (demand.repeated) return "the product is read more than once";
    const Nest& nest = nests_[demand.nest];
    if (!graph_[nest.root].is<op::Elementwise>()) return "only elementwise ops can be an epilogue";
    if (demand.path != 0) return "the consumer reads the product in another order";
    return nest.takes_epilogue ? "" : "a kernel holds one matrix product";
  }

  void store(NodeId id) {
    const Node& node = graph_[id];
    fusion_.stored[id] = true;
    if (node.is<op::Concat>()) {
      for (const NodeId piece : node.operands) add_demand(piece, new_nest(id, false));
    } else {
      demand_operands(id, new_nest(id, node.is<op::Elementwise>()));
    }
  }

  void place_contraction(NodeId id) {
    const Node& node = graph_[id];
    const Demand& demand = demands_[id];
    const bool narrow = provably_le(node.type.shape.back(), kFewColumns);
    const FusionCandidate candidate = policy_.decide(
        {FusionCandidate::Kind::kEpilogue, id, demand.user, obstacle_to_epilogue(node, demand), narrow}, true);
    if (demand.user >= 0) fusion_.candidates.push_back(candidate);
    const bool epilogue = candidate.fused;
    if (epilogue) nests_[demand.nest].takes_epilogue = false;
    fusion_.stored[id] = !epilogue;
    fusion_.contraction[epilogue ? nests_[demand.nest].root : id] = id;
    demand_kernel_operands(id);
  }

  /// The back end's kernel decides which operands it computes as it goes. It reads each of the others from memory: the
  /// source of its view if it can follow the strides, and otherwise the operand itself.
  void demand_kernel_operands(NodeId id) {
    const auto no_store = [](const Dim&) { return ElementStore(); };
    const auto note_formula = [&](size_t operand, const Dim&) {
      Demand demand = new_nest(id, false);
      demand.repeated = demand.amplified = graph_[id].is<op::MatMul>();  // Once for each tile.
      // A scatter into an empty tensor does not run.
      demand.partial = graph_[id].is<op::Scatter>() && !provably_le(1, graph_[id].type.numel());
      add_demand(graph_[id].operands[operand], demand);
      return Formula();
    };
    for (const NodeId source : backend_.kernel_for({graph_, id, no_store, note_formula}).mentioned_buffers()) {
      if (source == id) continue;
      demands_[source].buffer = true;
      demands_[source].user = id;
    }
  }

  void place_reordering(NodeId id) {
    fusion_.stored[id] = true;
    demand_kernel_operands(id);
  }

  void place_control(NodeId id) {
    const Node& node = graph_[id];
    fusion_.stored[id] = true;
    if (node.is<op::Assert>()) return;
    if (node.is<op::ReadSizes>()) return add_demand(node.operands[0], new_nest(id, false));
    if (node.is<op::State>() && node.as<op::State>()->axes.empty()) {
      // Its first value is computed into it, before the loop.
      const Demand demand = new_nest(id, false);
      nests_.back().loop = nesting_[node.operands[1]].outer;
      return add_demand(node.operands[0], demand);
    }
    for (size_t i = 0; i < node.operands.size(); ++i) {
      const bool condition = (node.is<op::Loop>() && i == 0) || (node.is<op::Repeat>() && i == 1);
      if (!condition || !is_always(graph_[node.operands[i]])) demand_buffer(node.operands[i], id);
    }
  }

  void demand_buffer(NodeId id, NodeId user) {
    Demand& demand = demands_[without_reshapes(graph_, id)];
    demand.buffer = true;
    demand.user = user;
  }

  Demand new_nest(NodeId root, bool takes_epilogue) {
    nests_.push_back({root, nesting_.loop_of(root), takes_epilogue, size_in_kernel(graph_[root])});
    return {.nest = static_cast<int>(nests_.size()) - 1, .user = root};
  }

  void demand_operands(NodeId id, const Demand& demand) {
    const Node& node = graph_[id];
    for (size_t i = 0; i < node.operands.size(); ++i) {
      const NodeId operand = node.operands[i];
      Demand passed = demand;
      passed.reduced = nullptr;
      passed.uncounted |= node.is<op::Reduce>();
      if (!node.is<op::View>()) {
        passed.user = id;
        passed.moved = false;
      }
      if (const auto* view = node.as<op::View>()) {
        if (!is_reshape(*view, graph_[operand].type.numel())) passed = passed.through(hash_of(node.op));
        passed.partial |= numel(view->shape) != graph_[operand].type.numel();
        passed.amplified |= repeats_elements(*view, graph_[operand].type);
        if (passed.partial && passed.user >= 0 && graph_[passed.user].is<op::Reduce>()) passed.reduced = view;
      } else if (!reads_at_own_position(node, i)) {
        passed = passed.through(hash_combine(id, i));
        passed.amplified |=
            (node.is<op::Gather>() && i == 0) || (node.is<op::Pad>() && i == 1) || node.is<op::Dequantize>();
      }
      passed.repeated |= passed.amplified;
      add_demand(operand, passed);
    }
  }

  /// Whether each element of the node reads the same element of its operand, as a gather of scalars reads its indices.
  bool reads_at_own_position(const Node& node, size_t operand) const {
    return node.is<op::Elementwise>() ||
           (node.is<op::Gather>() && operand > 0 && graph_[node.operands[operand]].type.numel() == node.type.numel());
  }

  bool repeats_elements(const op::View& view, const Type& operand) const {
    return is_broadcast(view) || numel(view.shape).evaluate(hints_) > operand.numel().evaluate(hints_);
  }

  void add_demand(NodeId id, const Demand& demand) {
    Demand& known = demands_[id];
    const bool are_disjoint = known.reduced && demand.reduced && are_disjoint_stripes(*known.reduced, *demand.reduced);
    const bool again = known.nest >= 0 && (known.nest != demand.nest || known.path != demand.path) && !are_disjoint;
    known = {demand.nest,
             demand.path,
             std::max(known.changes, demand.changes),
             known.repeated || demand.repeated || again,
             known.partial || demand.partial,
             known.buffer,
             demand.user,
             demand.moved,
             known.overruled || demand.overruled,
             known.amplified || demand.amplified,
             known.uncounted || demand.uncounted || (known.nest >= 0 && known.nest != demand.nest),
             known.crosses || demand.crosses || nests_[demand.nest].loop != nesting_.loop_of(id),
             known.nest < 0 ? demand.reduced : nullptr};
  }

  const Graph& graph_;
  const Nesting& nesting_;
  const Backend& backend_;
  const FusionPolicy& policy_;
  std::vector<int64_t> hints_ = hints_of(graph_.symbols);
  std::vector<RecomputeCost> costs_;
  std::vector<Demand> demands_;
  std::vector<Nest> nests_;
  Fusion fusion_;
};

}  // namespace

Fusion choose_fusion(const Graph& graph, const Nesting& nesting, std::span<const NodeId> results,
                     const Backend& backend, const FusionPolicy& policy) {
  return FusionChooser(graph, nesting, backend, policy).choose(results);
}

BufferId updated_by(const Graph& graph, NodeId scatter) {
  const auto operand = [&](size_t i) { return without_reshapes(graph, graph[scatter].operands[i]); };
  return operand(0) == operand(1) || operand(0) == operand(2) ? kNoBuffer : operand(0);
}

Access KernelRequest::dense_operand(size_t operand) const {
  return {without_reshapes(graph, node().operands[operand])};
}

NodeId without_reshapes(const Graph& graph, NodeId id) {
  while (const auto* view = graph[id].as<op::View>()) {
    const NodeId operand = graph[id].operands[0];
    if (!is_reshape(*view, graph[operand].type.numel())) break;
    id = operand;
  }
  return id;
}

}  // namespace fusee
