#include "schedule/loop_nest.h"

#include <algorithm>
#include <utility>

#include "graph/view.h"
#include "schedule/element_formula.h"

namespace fusee {
namespace {

LoopNest make_nest(FusedFormula fused, Access target, const Dim& elements) {
  target.position = without_promises(target.position);
  fused.nodes.push_back(target.buffer);
  return {.stage = {.store = {std::move(fused.formula), std::move(target)}},
          .elements = elements,
          .nodes = std::move(fused.nodes)};
}

std::vector<LoopNest> concat_nests(const Graph& graph, const Fusion& fusion, NodeId id, int axis) {
  const AroundAxis whole(graph[id].type.shape, axis);
  std::vector<LoopNest> nests;
  Dim offset = 0;
  for (const NodeId piece : graph[id].operands) {
    const Dim run = graph[piece].type.shape[axis] * whole.inner;
    const Dim flat = Dim::index(kFlat, whole.outer * run);
    const std::vector<Dim> index = unflatten(flat, Shape{whole.outer, run});
    const Access target{id, index[0] * whole.length * whole.inner + index[1]};
    LoopNest& nest =
        nests.emplace_back(make_nest(element_formula(graph, fusion, id, piece, flat), target, whole.outer * run));
    nest.target_offset = std::exchange(offset, offset + run);
    nest.whole = false;
  }
  return nests;
}

LoopNest scan_nest(const Graph& graph, const Fusion& fusion, NodeId id, const op::Scan& scan) {
  const AroundAxis shape(graph[id].type.shape, scan.axis);
  const Dim lines = shape.outer * shape.inner;
  const std::vector<Dim> index = unflatten(Dim::index(kFlat, lines), Shape{shape.outer, shape.inner});
  const Dim position = flatten(std::vector{index[0], Dim::index(kDepth, shape.length), index[1]}, shape.shape());
  LoopNest nest = make_nest(element_formula(graph, fusion, id, graph[id].operands[0], position), {id, position}, lines);
  nest.stage.kind = Stage::Kind::kScan;
  nest.stage.reduction = scan.kind;
  nest.stage.depth = shape.length;
  nest.whole = false;
  return nest;
}

LoopNest column_reduction_nest(const Graph& graph, const Fusion& fusion, NodeId id) {
  const NodeId operand = graph[id].operands[0];
  const Type& type = graph[operand].type;
  const Access target{id, Dim::index(kRow, type.shape[0])};
  LoopNest nest =
      make_nest(element_formula(graph, fusion, id, operand, Dim::index(kFlat, type.numel())), target, type.numel());
  nest.stage.kind = Stage::Kind::kReduce;
  nest.stage.reduction = graph[id].as<op::Reduce>()->kind;
  nest.stage.columns = type.shape[1];
  nest.rows = type.shape[0];
  return nest;
}

Stage split(const LoopNest& nest, const Dim& rows, const Dim& columns) {
  const Dim flat = Dim::index(kRow, rows) * columns + Dim::index(kColumn, columns);
  const Stage& stage = nest.stage;
  const Access target{nest.target(), substitute_index(stage.store.target.position, kFlat, flat)};
  return {stage.kind, stage.reduction, columns, stage.depth, {stage.store.value.with(kFlat, flat), target}};
}

/// Collects the divisors of kFlat in `position`. With rows of that length or shorter, the division is the same in all
/// lanes.
void add_divisors(const Dim& position, std::vector<Dim>& divisors) {
  for (const Term& term : position.terms()) {
    for (const AtomPtr& atom : term.factors) {
      if (atom->kind != Atom::Kind::kFloorDiv || (atom->indices >> kFlat & 1) == 0) continue;
      if (std::ranges::find(divisors, atom->b) == divisors.end()) divisors.push_back(atom->b);
      add_divisors(atom->a, divisors);
    }
  }
}

}  // namespace

std::vector<LoopNest> loop_nests(const Graph& graph, const Fusion& fusion, NodeId id, const Backend& backend) {
  const Node& node = graph[id];
  if (const auto* concat = node.as<op::Concat>()) return concat_nests(graph, fusion, id, concat->axis);
  if (const auto* scan = node.as<op::Scan>()) return {scan_nest(graph, fusion, id, *scan)};
  if (backend.reduces_columns(graph, node)) return {column_reduction_nest(graph, fusion, id)};
  const Dim flat = Dim::index(kFlat, node.type.numel());
  const NodeId value = is_any<op::State, op::ReadSizes>(node) ? node.operands[0] : id;
  return {make_nest(element_formula(graph, fusion, id, value, flat), {id, flat}, node.type.numel())};
}

LoopNest copy_nest(const Type& type, BufferId source, BufferId target) {
  const Dim flat = Dim::index(kFlat, type.numel());
  LoopNest nest = make_nest({Formula::load(type.dtype, source, flat)}, {target, flat}, type.numel());
  nest.nodes.clear();
  return nest;
}

std::optional<Stage> split_into_rows(const LoopNest& nest, const Dim& rows) {
  if (nest.rows) return *nest.rows == rows ? std::optional(split(nest, rows, nest.stage.columns)) : std::nullopt;
  const std::optional<Dim> columns = exact_div(nest.elements, rows);
  return columns ? std::optional(split(nest, rows, *columns)) : std::nullopt;
}

RowLoops best_split(const LoopNest& nest, const Backend& backend) {
  if (nest.rows) return {*nest.rows, {split(nest, *nest.rows, nest.stage.columns)}};
  std::vector<Dim> lengths;
  for (const Expr& expr : nest.stage.store.value.exprs) add_divisors(expr.position, lengths);
  add_divisors(nest.stage.store.target.position, lengths);

  RowLoops best{1, {split(nest, 1, nest.elements)}};
  double least = backend.cost_of(best.stages[0], 1);
  for (const Dim& columns : lengths) {
    const std::optional<Dim> rows = exact_div(nest.elements, columns);
    if (!rows) continue;
    Stage stage = split(nest, *rows, columns);
    if (const double cost = backend.cost_of(stage, *rows); cost < least) {
      least = cost;
      best = {*rows, {std::move(stage)}};
    }
  }
  return best;
}

}  // namespace fusee
