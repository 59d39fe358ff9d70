#include "graph/data_sizes.h"

#include <algorithm>
#include <unordered_map>

#include "graph/value.h"
#include "graph/verify.h"

namespace fusee {
namespace {

/// Adds assertions, each as far out of its loops as it can stand, and leaves out those that an earlier one covers.
class AssertionPlacer {
 public:
  explicit AssertionPlacer(Builder& builder) : builder_(builder) {}

  void add(Requirement requirement, NodeId loop) {
    if (is_covered(requirement, loop)) return;
    for (; loop != kNoLoop && can_leave(requirement, loop); loop = builder_.nesting()[loop].outer)
      requirement.elements *= max(builder_.node(loop).as<op::Loop>()->trips.value_or(0), 0);
    const Value place = loop == kNoLoop ? constant(builder_, DType::kBool, int64_t{1}) : Value(&builder_, loop);
    placed_.emplace(requirement.slack, std::pair(requirement.elements, loop));
    builder_.add(op::Assert{std::move(requirement)}, {place});
  }

 private:
  bool is_covered(const Requirement& requirement, NodeId loop) const {
    const auto [begin, end] = placed_.equal_range(requirement.slack);
    return std::any_of(begin, end, [&](const auto& entry) {
      const auto& [elements, where] = entry.second;
      return (elements == 1 || elements == requirement.elements) && builder_.nesting().encloses(where, loop);
    });
  }

  /// Whether the loop makes a trip exactly if its count is positive, and changes none of the requirement's sizes.
  bool can_leave(const Requirement& requirement, NodeId loop) const {
    const Node& begin = builder_.node(loop);
    std::set<int> symbols;
    add_symbols(requirement.slack, symbols);
    add_symbols(requirement.elements, symbols);
    const Nesting& nesting = builder_.nesting();
    const auto is_inside = [&](int symbol) {
      const std::optional<NodeId> definition = nesting.definition_of(symbol);
      return definition && nesting.encloses(loop, nesting.loop_of(*definition));
    };
    return begin.as<op::Loop>()->trips && is_always(builder_.node(begin.operands[0])) &&
           std::ranges::none_of(symbols, is_inside);
  }

  Builder& builder_;
  std::unordered_multimap<Dim, std::pair<Dim, NodeId>, DimHash> placed_;  ///< By slack: its elements and its loop.
};

}  // namespace

std::vector<int> symbols_defined_by(const Op& op) {
  std::span<const Dim> sizes;
  if (const auto* read = std::get_if<op::ReadSizes>(&op)) sizes = read->symbols;
  if (const auto* state = std::get_if<op::State>(&op)) sizes = state->sizes;
  if (const auto* last = std::get_if<op::Final>(&op)) sizes = last->sizes;
  std::vector<int> ids;
  for (const Dim& size : sizes) ids.push_back(size.as_atom()->id);
  return ids;
}

std::set<int> symbols_used_by(const Node& node) {
  std::set<int> symbols;
  for (const Dim& dim : dims_of(node)) add_symbols(dim, symbols);
  for (const int id : symbols_defined_by(node.op)) symbols.erase(id);
  return symbols;
}

bool needs_phase(const Node& node) {
  return is_control(node.op) && (node.is<op::Assert>() || !symbols_defined_by(node.op).empty());
}

bool has_phases(const Graph& graph) { return std::ranges::any_of(graph.nodes, needs_phase); }

Graph with_size_assertions(const Graph& graph) {
  Builder builder(graph.symbols);
  const Nesting nesting(graph);
  AssertionPlacer placer(builder);
  std::vector<Value> values(graph.size());
  for (NodeId id = 0; id < graph.size(); ++id) {
    const Node& node = graph[id];
    builder.set_origin(node.origin);
    std::vector<Value> operands;
    for (const NodeId operand : node.operands) operands.push_back(values[operand]);
    if (const auto* assertion = node.as<op::Assert>()) {
      placer.add(assertion->requirement, builder.nesting().loop_of(operands[0].id()));
      continue;
    }
    // A node must not run before its assertions. A control node may define the sizes or the loop that they are about.
    if (is_control(node.op)) values[id] = builder.add(node.op, operands);
    const NodeId loop = nesting.loop_of(id);
    for (Requirement& requirement : data_requirements(graph, id))
      placer.add(std::move(requirement), loop == kNoLoop ? kNoLoop : values[loop].id());
    if (!is_control(node.op)) values[id] = builder.add(node.op, operands);
  }
  for (const Output& output : graph.outputs) builder.output(output.name, values[output.node]);
  return builder.finish(graph.name);
}

}  // namespace fusee
