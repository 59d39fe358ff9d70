#include "compiler/lower.h"

#include <algorithm>
#include <array>
#include <utility>

#include "cpu/passes.h"
#include "graph/data_sizes.h"
#include "support/trace.h"

namespace fusee {
namespace {

constexpr auto kPortablePasses = std::to_array<Pass>({
    {"attention", recognise_attention, is_batched_matmul},
    {"projections", hoist_projections, is_any<op::Loop>},
    {"integer_products", multiply_in_integers, holds_bytes},
    {"simplify", simplify},
    {"layout", choose_layout, is_any<op::View>},
    {"requantization", fold_requantization, is_rounding},
});

}  // namespace

Graph flatten(const Module& module, bool freeze) {
  trace::Span span("inline");
  span.describe("{} nodes", module.main().size());
  Graph graph = inline_calls(module);
  if (std::ranges::any_of(graph.nodes, cpu::has_packed_weights)) graph = cpu::unpack_weights(graph);
  if (has_phases(graph)) graph = with_size_assertions(graph);
  return freeze ? std::move(graph) : thaw(std::move(graph));
}

Graph run_passes(Graph flat, const Backend& backend, const PassObserver& observer) {
  for (const std::span<const Pass> passes : {std::span<const Pass>(kPortablePasses), backend.passes()}) {
    for (const Pass& pass : passes) {
      trace::Span span(pass.name);
      span.describe("{} nodes", flat.size());
      if (!pass.needed_by || std::ranges::any_of(flat.nodes, pass.needed_by)) flat = pass.run(flat);
      span.close();
      if (observer) observer(pass.name, flat);
    }
  }
  return flat;
}

FrozenSplit lower(Graph flat, const Backend& backend, const PassObserver& observer) {
  Graph graph = run_passes(std::move(flat), backend, observer);
  trace::Span span("split_frozen");
  span.describe("{} nodes", graph.size());
  return split_frozen(std::exchange(graph, {}));
}

}  // namespace fusee
