#include "graph/verify.h"

#include <algorithm>
#include <array>
#include <unordered_map>

#include "graph/data_sizes.h"
#include "graph/infer.h"
#include "support/error.h"
#include "support/hash.h"

namespace fusee {
namespace {

/// The amounts of padding in an op's attributes.
std::vector<Dim> padding_of(const Node& node) {
  std::vector<Dim> amounts;
  if (const auto* pad = node.as<op::Pad>()) {
    amounts = pad->before;
    amounts.insert(amounts.end(), pad->after.begin(), pad->after.end());
  } else if (const auto* conv = node.as<op::Conv>()) {
    for (const op::WindowAxis& axis : conv->window) amounts.insert(amounts.end(), {axis.before, axis.after});
  }
  return amounts;
}

void verify_dim(const Dim& dim, int symbols) {
  for (const Term& term : dim.terms()) {
    for (const AtomPtr& atom : term.factors) {
      require(atom->kind != Atom::Kind::kIndex && atom->kind != Atom::Kind::kWithin, "a size holds a loop variable");
      require(atom->kind != Atom::Kind::kSymbol || (atom->id >= 0 && atom->id < symbols),
              "a size uses symbol {}, but the graph has {}", atom->id, symbols);
      verify_dim(atom->a, symbols);
      verify_dim(atom->b, symbols);
    }
  }
}

void verify_node(const Graph& graph, NodeId id) {
  const Node& node = graph[id];
  std::vector<const Type*> types;
  for (const NodeId operand : node.operands) {
    require(operand >= 0 && operand < id, "its operand {} does not come before it", operand);
    types.push_back(&graph[operand].type);
  }
  for (const Dim& dim : dims_of(node)) verify_dim(dim, static_cast<int>(graph.symbols.size()));
  if (const Type inferred = infer_type(node.op, types, graph.symbols); inferred != node.type) {
    const std::vector<std::string> names = names_of(graph.symbols);
    fail("its type is {}, but should be {}", to_string(node.type, names), to_string(inferred, names));
  }
  if (const auto* parameter = node.as<op::Parameter>()) {
    const int index = parameter->index;
    require(index >= 0 && index < std::ssize(graph.parameters) && graph.parameters[index] == id,
            "the graph does not list it as parameter {}", index);
  }
}

void verify_call(const Module& module, int caller, const Node& node) {
  const auto& call = *node.as<op::Call>();
  require(call.callee >= 0 && call.callee < caller, "function {} does not come before its caller", call.callee);
  const Graph& callee = module.functions[call.callee];
  std::vector<const Type*> types;
  for (const NodeId operand : node.operands) types.push_back(&module.functions[caller][operand].type);
  require(call.type == call_type(callee, call.result, types), "output {} of {} has another type", call.result,
          callee.name);
}

/// Runs `check` on each node, and adds the node to the message of an Error.
template <class Check>
void check_nodes(const Graph& graph, Check check) {
  for (NodeId id = 0; id < graph.size(); ++id) {
    try {
      check(id);
    } catch (const Error& error) {
      const std::string origin = to_string(graph[id].origin);
      fail("node {} of {} ({}{}{}): {}", id, graph.name, name_of(graph[id].op), origin.empty() ? "" : ", from ", origin,
           error.what());
    }
  }
}

void verify_loops(const Graph& graph) {
  Nesting nesting;
  check_nodes(graph, [&](NodeId id) { nesting.add(graph[id]); });
  check_nodes(graph,
              [&](NodeId id) { require(!graph[id].is<op::Loop>() || nesting[id].end >= 0, "it has no repeat"); });
  for (const Output& output : graph.outputs) {
    require(nesting.loop_of(output.node) == kNoLoop && !graph[output.node].is<op::Repeat>() &&
                !graph[output.node].is<op::Assert>(),
            "the output {} of {} is part of a loop, which a value leaves only by a final or a stacked", output.name,
            graph.name);
  }
}

/// Each size from data must be defined before it is used, and only the entry point has such sizes.
void verify_data_sizes(const Graph& graph) {
  std::vector<bool> defined(graph.symbols.size());
  check_nodes(graph, [&](NodeId id) {
    for (const int symbol : symbols_used_by(graph[id])) {
      require(defined[symbol] || graph.symbols[symbol].kind != Symbol::Kind::kFromData,
              "it uses the size {}, which no node before it defines", graph.symbols[symbol].name);
    }
    for (const int symbol : symbols_defined_by(graph[id].op)) defined[symbol] = true;
  });
}

/// Collects either the requirements that depend on data, or the others.
class RequirementList {
 public:
  RequirementList(std::span<const Symbol> symbols, bool from_data) : symbols_(symbols), from_data_(from_data) {}

  /// `node_at` gives the node of an id.
  void add_node(const Node& node, const auto& node_at) {
    for (const Dim& amount : padding_of(node)) add(node, "an amount of padding is negative", amount);
    for (const Dim& size : node.type.shape) add(node, "a size is negative", size);
    if (const auto* view = node.as<op::View>()) add_view(node, *view, node_at(node.operands[0]).type.numel());
    if (node.is<op::Sort>())
      add(node, "it takes more elements than there are",
          node_at(node.operands[0]).type.shape.back() - node.type.shape.back());
  }

  std::vector<Requirement> take() { return std::move(list_); }

 private:
  void add(const Node& node, std::string_view failure, const Dim& slack, const Dim& elements = 1) {
    if (slack.is_constant() && slack.constant() >= 0) return;
    const bool from_data = is_from_data(slack, symbols_) || is_from_data(elements, symbols_);
    if (elements == 0 || from_data != from_data_ || provably_le(0, slack)) return;
    const uint64_t hash = hash_combine(slack.hash(), elements.hash());
    for (auto [entry, end] = positions_.equal_range(hash); entry != end; ++entry) {
      const Requirement& known = list_[entry->second];
      if (known.slack == slack && known.elements == elements) return;
    }
    positions_.emplace(hash, list_.size());
    const std::string origin = to_string(node.origin);
    list_.push_back({slack, elements, fmt::format("{}: {}", origin.empty() ? name_of(node.op) : origin, failure)});
  }

  void add_view(const Node& node, const op::View& view, const Dim& available) {
    Dim first = view.offset;
    Dim last = view.offset;
    // The bounds apply only to a view that has elements, so each size here is at least 1.
    for (size_t axis = 0; axis < view.shape.size(); ++axis) {
      first += min(view.strides[axis], 0) * (view.shape[axis] - 1);
      last += max(view.strides[axis], 0) * (view.shape[axis] - 1);
    }
    const Dim elements = numel(view.shape);
    add(node, "a view starts before its operand", first, elements);
    add(node, "a view reaches past the end of its operand", available - 1 - last, elements);
  }

  std::span<const Symbol> symbols_;
  bool from_data_;
  std::vector<Requirement> list_;
  std::unordered_multimap<uint64_t, size_t> positions_;
};

}  // namespace

std::vector<Dim> dims_of(const Node& node) {
  std::vector<Dim> dims = padding_of(node);
  dims.insert(dims.end(), node.type.shape.begin(), node.type.shape.end());
  if (const auto* iota = node.as<op::Iota>()) dims.insert(dims.end(), {iota->start, iota->step});
  if (const auto* view = node.as<op::View>()) {
    dims.insert(dims.end(), view->strides.begin(), view->strides.end());
    dims.push_back(view->offset);
  }
  if (const auto* scatter = node.as<op::Scatter>()) dims.push_back(scatter->clears_to.value_or(0));
  if (const auto* loop = node.as<op::Loop>()) dims.push_back(loop->trips.value_or(0));
  if (const auto* assertion = node.as<op::Assert>())
    dims.insert(dims.end(), {assertion->requirement.slack, assertion->requirement.elements});
  return dims;
}

Type call_type(const Graph& callee, int result, std::span<const Type* const> operands) {
  require(operands.size() == callee.parameters.size(), "{} takes {} operands, not {}", callee.name,
          callee.parameters.size(), operands.size());
  for (size_t i = 0; i < operands.size(); ++i) {
    const auto& parameter = *callee[callee.parameters[i]].as<op::Parameter>();
    if (*operands[i] == parameter.type) continue;
    const std::vector<std::string> names = names_of(callee.symbols);
    fail("{} takes {} for {}, not {}", callee.name, to_string(parameter.type, names), parameter.name,
         to_string(*operands[i], names));
  }
  require(result >= 0 && result < std::ssize(callee.outputs), "{} has no output {}; it has {}, numbered from 0",
          callee.name, result, callee.outputs.size());
  return callee[callee.outputs[result].node].type;
}

void verify(const Graph& graph) {
  for (const Symbol& symbol : graph.symbols) require(symbol.hint >= 0, "the hint for {} is negative", symbol.name);
  std::unordered_multimap<uint64_t, NodeId> seen;
  check_nodes(graph, [&](NodeId id) {
    verify_node(graph, id);
    const Node& node = graph[id];
    if (is_unique(node.op)) return;
    uint64_t hash = hash_of(node.op);
    for (const NodeId operand : node.operands) hash = hash_combine(hash, operand);
    for (auto [entry, end] = seen.equal_range(hash); entry != end; ++entry) {
      const Node& other = graph[entry->second];
      require(other.operands != node.operands || other.op != node.op, "it equals node {}", entry->second);
    }
    seen.emplace(hash, id);
  });

  const auto exists = [&](NodeId id) { return id >= 0 && id < graph.size(); };
  for (int index = 0; index < std::ssize(graph.parameters); ++index) {
    const NodeId id = graph.parameters[index];
    const auto* parameter = exists(id) ? graph[id].as<op::Parameter>() : nullptr;
    require(parameter && parameter->index == index, "node {} of {} is not its parameter {}", id, graph.name, index);
  }
  for (const Output& output : graph.outputs) {
    require(exists(output.node), "the output {} of {} is node {}, which does not exist", output.name, graph.name,
            output.node);
  }
  if (std::ranges::count(graph.symbols, Symbol::Kind::kFromData, &Symbol::kind) > 0) verify_data_sizes(graph);
  if (has_loops(graph)) verify_loops(graph);
}

void verify(const Module& module) {
  require(!module.functions.empty(), "a module needs a function");
  for (int index = 0; index < std::ssize(module.functions); ++index) {
    const Graph& graph = module.functions[index];
    require(graph.symbols == module.main().symbols, "{} does not share the module's symbols", graph.name);
    require(&graph == &module.main() || !has_phases(graph),
            "{} defines or asserts a size, which only the entry point may do", graph.name);
    verify(graph);
    check_nodes(graph, [&](NodeId id) {
      if (graph[id].is<op::Call>()) verify_call(module, index, graph[id]);
    });
  }
}

std::vector<Requirement> size_requirements(const Graph& graph) {
  RequirementList list(graph.symbols, false);
  for (const Node& node : graph.nodes) list.add_node(node, [&](NodeId id) -> const Node& { return graph[id]; });
  return list.take();
}

std::vector<Requirement> size_requirements(const Builder& builder, NodeId first) {
  RequirementList list(builder.symbols(), false);
  const auto node_at = [&](NodeId id) -> const Node& { return builder.node(id); };
  for (NodeId id = first; id < builder.size(); ++id) list.add_node(node_at(id), node_at);
  return list.take();
}

bool has_data_requirement(const Op& op, const Node& operand, std::span<const Symbol> symbols) {
  RequirementList list(symbols, true);
  list.add_node({op, {0}, infer_type(op, std::array{&operand.type}, symbols)},
                [&](NodeId /*id*/) -> const Node& { return operand; });
  return !list.take().empty();
}

std::vector<Requirement> data_requirements(const Graph& graph, NodeId id) {
  RequirementList list(graph.symbols, true);
  list.add_node(graph[id], [&](NodeId other) -> const Node& { return graph[other]; });
  return list.take();
}

}  // namespace fusee
