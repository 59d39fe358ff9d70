#include "api/compiler/in_place.h"

#include <algorithm>
#include <map>
#include <set>

#include "graph/scalar.h"
#include "graph/view.h"
#include "ops/indexing.h"
#include "schedule/fusion.h"

namespace fusee::api {
namespace {

/// A node that gives a parameter with more rows.
struct Growth {
  NodeId node = 0;
  Append append;
  Type whole;  ///< The array with its room.
};

class Finder {
 public:
  Finder(const Graph& graph, std::span<const Requirement> guards) : graph_(graph), guards_(guards) {}

  /// The parameter that `id` is or reshapes, if that has the `shape`, whose sizes may be written in other terms.
  std::optional<NodeId> parameter_of(NodeId id, const Shape& shape) const {
    const auto* strided = graph_[id].as<op::View>();
    const NodeId source = strided ? graph_[id].operands[0] : id;
    const bool fits = (!strided || is_reshape(*strided, numel(strided->shape))) &&
                      std::ranges::equal(shape, graph_[source].type.shape, [&](const Dim& a, const Dim& b) {
                        return a == b || (is_guard(a - b) && is_guard(b - a));
                      });
    return fits && graph_[source].is<op::Parameter>() ? std::optional(source) : std::nullopt;
  }

  /// If this output's node adds rows to an operand, that operand and its axis.
  std::optional<std::pair<NodeId, int>> continued_by(NodeId output) const {
    const Node& node = graph_[without_reshapes(graph_, output)];
    if (const auto* joined = node.as<op::Concat>()) {
      if (node.type != graph_[output].type || node.operands.size() < 2) return std::nullopt;
      // A plain call copies the input plane by plane, which is slow for very many short ones.
      constexpr int64_t kFewPlanes = 1024;
      const AroundAxis around(node.type.shape, joined->axis);
      if (around.inner == 1 && !provably_le(around.outer, kFewPlanes)) return std::nullopt;
      return std::pair(node.operands[0], joined->axis);
    }
    const auto* scatter = node.as<op::Scatter>();
    const Node* base = scatter && scatter->clears_to ? &graph_[without_reshapes(graph_, node.operands[0])] : nullptr;
    if (!base || !base->is<op::Pad>() || base->type != graph_[output].type) return std::nullopt;
    const auto* fill = graph_[base->operands[1]].as<op::Constant>();
    const op::Pad& pad = *base->as<op::Pad>();
    const auto axis = static_cast<int>(std::ranges::find_if(pad.after, is_not_zero) - pad.after.begin());
    const bool pads_rows = std::ranges::none_of(pad.before, is_not_zero) &&
                           std::ranges::count_if(pad.after, is_not_zero) == 1 &&
                           AroundAxis(base->type.shape, axis).shape() == node.type.shape;
    if (!pads_rows || !fill || bits_of(fill->value) != 0) return std::nullopt;
    return std::pair(base->operands[0], axis);
  }

  /// If this output's node is a scatter into a parameter of its own type, that parameter.
  std::optional<NodeId> overwritten_by(NodeId output) const {
    const NodeId id = without_reshapes(graph_, output);
    const NodeId base = graph_[id].is<op::Scatter>() ? updated_by(graph_, id) : kNoBuffer;
    return base != kNoBuffer && graph_[base].type.numel() == graph_[output].type.numel()
               ? parameter_of(base, graph_[output].type.shape)
               : std::nullopt;
  }

 private:
  static bool is_not_zero(const Dim& amount) { return amount != 0; }
  bool is_guard(const Dim& slack) const {
    return provably_le(0, slack) || std::ranges::count(guards_, slack, &Requirement::slack) > 0;
  }

  const Graph& graph_;
  std::span<const Requirement> guards_;
};

/// The growth's node as a scatter into the whole array.
Value appended(const Node& node, std::span<const Value> operands, const Growth& growth, Value whole) {
  const int axis = growth.append.axis;
  if (node.is<op::Concat>()) {
    const Value rows = concat(operands.subspan(1), axis);
    const Value places = iota(whole.builder(), rows.size(axis), growth.append.input_length);
    return ops::put_slices(whole, axis, places, rows, std::nullopt);
  }
  const Value planes = reshape(whole, AroundAxis(whole.shape(), axis).shape());
  return reshape(whole.builder().add(node.op, {planes, operands[1], operands[2]}), whole.shape());
}

/// `growths` are by parameter. What read one of their nodes reads a slice of the whole array instead. Other parameters
/// get the type that `retyped` has for them, which is that of their output.
Graph with_whole_arrays(const Graph& graph, std::vector<Symbol> symbols, const std::map<NodeId, Growth>& growths,
                        const std::map<NodeId, Type>& retyped) {
  Builder builder(std::move(symbols));
  std::vector<Value> values(graph.size());
  std::map<NodeId, std::pair<const Growth*, Value>> waiting;
  std::map<int, Value> outputs;
  for (NodeId id = 0; id < graph.size(); ++id) {
    const Node& node = graph[id];
    builder.set_origin(node.origin);
    std::vector<Value> operands;
    for (const NodeId operand : node.operands) operands.push_back(values[operand]);
    if (const auto growth = growths.find(id); growth != growths.end()) {
      const Append& append = growth->second.append;
      const Value whole = builder.parameter(node.as<op::Parameter>()->name, growth->second.whole);
      waiting[growth->second.node] = {&growth->second, whole};
      values[id] = reshape(slice(whole, append.axis, 0, append.input_length), node.type.shape);
    } else if (retyped.contains(id)) {
      values[id] = reshape(builder.parameter(node.as<op::Parameter>()->name, retyped.at(id)), node.type.shape);
    } else if (const auto found = waiting.find(id); found != waiting.end()) {
      const auto [grown, before] = found->second;
      const Value whole = outputs[grown->append.output] = appended(node, operands, *grown, before);
      values[id] = reshape(slice(whole, grown->append.axis, 0, grown->append.output_length), node.type.shape);
    } else {
      values[id] = builder.add(node.op, operands);
    }
  }
  for (int i = 0; i < std::ssize(graph.outputs); ++i)
    builder.output(graph.outputs[i].name, outputs.contains(i) ? outputs[i] : values[graph.outputs[i].node]);
  return builder.finish(graph.name);
}

}  // namespace

InPlace update_in_place(Module module, std::span<const int> caller_inputs, std::span<const Requirement> guards) {
  InPlace result{std::move(module)};
  if (result.module.functions.size() > 1) return result;
  const Graph& graph = result.module.main();
  // An output is in place from the start of a call, but none gets memory before one whose size comes from data.
  const auto is_sized_by_data = [&](const Output& output) {
    return is_from_data(graph[output.node].type.shape, graph.symbols);
  };
  if (std::ranges::any_of(graph.outputs, is_sized_by_data)) return result;
  const Finder finder(graph, guards);
  std::vector<Symbol> symbols = graph.symbols;
  std::map<NodeId, Growth> growths;
  std::map<NodeId, Type> retyped;
  std::set<NodeId> taken;
  for (int output = 0; output < std::ssize(graph.outputs); ++output) {
    const NodeId id = graph.outputs[output].node;
    const std::optional<std::pair<NodeId, int>> continued = finder.continued_by(id);
    const std::optional<NodeId> parameter =
        continued ? finder.parameter_of(continued->first, graph[continued->first].type.shape)
                  : finder.overwritten_by(id);
    const int input = parameter ? graph[*parameter].as<op::Parameter>()->index : -1;
    if (!parameter || input >= std::ssize(caller_inputs) || caller_inputs[input] < 0 || taken.contains(*parameter))
      continue;
    if (continued) {
      const auto [operand, axis] = *continued;
      Append append{caller_inputs[input],
                    output,
                    axis,
                    graph[operand].type.shape[axis],
                    graph[id].type.shape[axis],
                    static_cast<int>(symbols.size())};
      if (append.input_length.is_constant()) continue;
      for (const Append& other : result.appends) {
        if (other.input_length == append.input_length && other.output_length == append.output_length)
          append.capacity = other.capacity;
      }
      if (append.capacity == std::ssize(symbols)) {
        symbols.push_back(
            {"capacity_of_" + graph.outputs[output].name, append.output_length.evaluate(hints_of(graph.symbols))});
      }
      Type whole = graph[id].type;
      whole.shape[axis] = Dim::symbol(append.capacity);
      growths[*parameter] = {without_reshapes(graph, id), append, whole};
      result.appends.push_back(append);
    } else if (graph[*parameter].type != graph[id].type) {
      retyped[*parameter] = graph[id].type;
    }
    taken.insert(*parameter);
    result.aliases.push_back({output, input});
  }
  if (!growths.empty() || !retyped.empty())
    result.module = {{with_whole_arrays(graph, std::move(symbols), growths, retyped)}};
  return result;
}

}  // namespace fusee::api
