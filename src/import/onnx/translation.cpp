#include "import/onnx/translation.h"

#include <algorithm>

#include "graph/scalar.h"
#include "import/onnx/table.h"
#include "support/trace.h"

namespace fusee::onnx {
namespace {

/// It names its node already.
class NodeError : public Error {
 public:
  using Error::Error;
};

/// Those to fix when an op fails, which it may not with constant sizes. A batch comes last, as it most often varies.
std::set<int> suspects(const std::vector<Item>& inputs) {
  std::set<int> symbols;
  for (const int first : {1, 0}) {
    for (const Item& input : inputs) {
      for (int axis = first; input.value && axis < input.value.rank(); ++axis)
        add_symbols(input.value.size(axis), symbols);
    }
    if (!symbols.empty()) break;
  }
  return symbols;
}

/// The graph, without the weights that only went into shapes.
Graph without_unused_weights(const Graph& graph, size_t inputs, std::vector<Bytes>& weights) {
  const std::vector<int> uses = count_uses(graph);
  Builder builder(graph.symbols);
  std::vector<Value> values(graph.size());
  std::vector<Bytes> kept;
  for (NodeId id = 0; id < graph.size(); ++id) {
    const Node& node = graph[id];
    builder.set_origin(node.origin);
    const auto* parameter = node.as<op::Parameter>();
    if (parameter && parameter->index >= inputs) {
      if (uses[id] == 0) continue;
      kept.push_back(weights[parameter->index - inputs]);
      values[id] = builder.parameter(parameter->name, node.type, true);
    } else {
      std::vector<Value> operands;
      for (const NodeId operand : node.operands) operands.push_back(values[operand]);
      values[id] = builder.add(node.op, operands);
    }
  }
  for (const Output& output : graph.outputs) builder.output(output.name, values[output.node]);
  weights = std::move(kept);
  return builder.finish();
}

}  // namespace

Translation::Translation(const ModelProto& model, const Graph& inputs, const Example& example,
                         const std::set<int>& fixed)
    : model_(model),
      example_(example),
      builder_(inputs.symbols),
      assumptions_(inputs.symbols),
      folder_(assumptions_, [this](const op::Parameter& parameter, bool insist) { return read(parameter, insist); }) {
  for (const int symbol : fixed) assumptions_.same(Dim::symbol(symbol), example.sizes[symbol]);
  for (const NodeId id : inputs.parameters) {
    Type type = inputs[id].type;
    for (Dim& size : type.shape) {
      if (!size.is_constant() && fixed.contains(size.as_atom()->id)) size = assumptions_.example(size);
    }
    inputs_.emplace_back(builder_.parameter(inputs[id].as<op::Parameter>()->name, type));
  }
}

Imported Translation::run() && {
  std::vector<Item> arguments;
  auto next = inputs_.begin();
  for (const ValueInfo& input : model_.graph.inputs) {
    const auto weights = model_.graph.initializers.find(input.name);
    arguments.push_back(weights == model_.graph.initializers.end() ? *next++ : weight(weights->second));
  }
  Scope scope{.graph = &model_.graph, .opset = model_.opset.value_or(0)};
  const std::vector<Item> results = run_graph(scope, std::move(arguments));

  const trace::Span span("finish the graph");
  for (size_t i = 0; i < results.size(); ++i) {
    const std::string_view name = model_.graph.outputs[i].name;
    require<Unsupported>(static_cast<bool>(results[i].value), "the output '{}' is no tensor", name);
    builder_.output(std::string(name), results[i].value);
  }
  Graph graph = without_unused_weights(builder_.finish(), inputs_.size(), weights_);
  return {{{std::move(graph)}}, std::move(weights_), assumptions_.guards(), {inspected_.begin(), inspected_.end()}};
}

std::vector<Item> Translation::run_nested(const GraphProto& graph, Scope& outer, std::vector<Item> arguments) {
  require(arguments.size() == graph.inputs.size(), "its graph takes {} inputs, not {}", graph.inputs.size(),
          arguments.size());
  Scope scope{&graph, &outer, outer.opset, outer.depth + 1, outer.path, outer.attributes};
  return run_graph(scope, std::move(arguments));
}

void Translation::count_step() {
  require<Unsupported>(++steps_ <= kMaxNodes && builder_.size() <= kMaxNodes,
                       "the model comes to more than {} nodes, with its functions expanded and its loops unrolled",
                       kMaxNodes);
}

std::vector<Item> Translation::run_graph(Scope& scope, std::vector<Item> arguments) {
  require<Unsupported>(scope.depth <= kMaxNesting, "graphs and functions are nested more than {} deep", kMaxNesting);
  count_step();
  arguments.resize(scope.graph->inputs.size());
  for (size_t i = 0; i < arguments.size(); ++i) scope.items[scope.graph->inputs[i].name] = std::move(arguments[i]);
  trace::Span span;
  for (const NodeProto& node : scope.graph->nodes) {
    if (scope.depth == 0) span.next(node.op, trace::Kind::kOp);
    run_node(node, scope);
  }
  std::vector<Item> results;
  for (const ValueInfo& output : scope.graph->outputs) results.push_back(look_up(output.name, scope));
  return results;
}

void Translation::run_node(const NodeProto& node, Scope& scope) {
  const auto named = [&](std::string_view cause) {
    const std::string_view name = !node.name.empty() || node.outputs.empty() ? node.name : node.outputs[0];
    return fmt::format("{} '{}{}': {}", node.full_op(), scope.path, name, cause);
  };
  std::vector<Item> inputs;
  try {
    count_step();
    for (const std::string_view name : node.inputs) inputs.push_back(name.empty() ? Item() : look_up(name, scope));
    builder_.set_origin({node.full_op(), scope.path + std::string(node.name)});
    std::vector<Item> results = apply(node, scope, inputs);
    for (size_t i = 0; i < node.outputs.size(); ++i) {
      if (node.outputs[i].empty()) continue;
      require<Unsupported>(i < results.size(), "Fusee does not give its output {}", i);
      if (results[i].value) results[i].value = folded(results[i].value);
      scope.items[node.outputs[i]] = std::move(results[i]);
    }
  } catch (const NodeError&) {
    throw;
  } catch (const NeedsValues& error) {
    throw NeedsValues(named(error.what()));
  } catch (const Unsupported& error) {
    throw NodeError(named(error.what()));
  } catch (const Error& error) {
    if (std::set<int> symbols = suspects(inputs); !symbols.empty()) throw Restart{std::move(symbols)};
    throw NodeError(named(error.what()));
  } catch (const std::out_of_range&) {
    throw NodeError(named("an input's rank, or the length of a list, does not fit the others"));
  }
}

std::vector<Item> Translation::apply(const NodeProto& node, Scope& scope, const std::vector<Item>& inputs) {
  std::map<std::string_view, const Attribute*> attributes;
  for (const Attribute& attribute : node.attributes) {
    if (attribute.reference.empty()) {
      attributes[attribute.name] = &attribute;
    } else if (scope.attributes.contains(attribute.reference)) {
      attributes[attribute.name] = scope.attributes.at(attribute.reference);
    }
  }
  const auto found = model_.functions.find(key_of(node));
  if (found == model_.functions.end()) {
    Call call(*this, scope, node, inputs, std::move(attributes));
    return run_entry(*find_entry(node), call);
  }
  const FunctionProto& function = found->second;
  for (const Attribute& attribute : function.defaults) attributes.emplace(attribute.name, &attribute);
  Scope inner{&function.body,
              nullptr,
              function.opset.value_or(scope.opset),
              scope.depth + 1,
              fmt::format("{}{}/", scope.path, node.name.empty() ? node.op : node.name),
              std::move(attributes)};
  return run_graph(inner, inputs);
}

Item Translation::look_up(std::string_view name, Scope& scope) {
  for (const Scope* at = &scope; at != nullptr; at = at->outer) {
    if (const auto item = at->items.find(name); item != at->items.end()) return item->second;
    if (const auto tensor = at->graph->initializers.find(name); tensor != at->graph->initializers.end())
      return weight(tensor->second);
  }
  fail<Unsupported>("nothing before it defines '{}'", name);
}

Value Translation::weight(const TensorProto& tensor) {
  Value& value = tensors_[&tensor];
  if (!value)
    value = weight({dtype_of(tensor.type), {tensor.shape.begin(), tensor.shape.end()}}, std::string(tensor.name),
                   tensor.bytes);
  return value;
}

Value Translation::weight(const Tensor& tensor) {
  return weight({tensor.dtype, {tensor.shape.begin(), tensor.shape.end()}}, "",
                Bytes::of({tensor.data<char>(), tensor.bytes.size()}));
}

Value Translation::weight(const Type& type, std::string name, Bytes bytes) {
  if (std::ssize(bytes.view) <= size_of(type.dtype)) {
    const Scalar value = bytes.view.empty() ? Scalar() : load_scalar(bytes.view.data(), type.dtype, 0);
    return broadcast_to(constant(builder_, type.dtype, value), type.shape);
  }
  weights_.push_back(std::move(bytes));
  return builder_.parameter(name.empty() ? fmt::format("constant_{}", weights_.size()) : std::move(name), type, true);
}

/// A single number is a constant, however it was computed, so that ops and patterns can see it.
Value Translation::folded(Value x) {
  const Known* known = x.type().numel() == 1 ? folder_.peek(x) : nullptr;
  if (!known || (!known->dims.empty() && x.dtype() != DType::kI64)) return x;
  if (!known->dims.empty()) return reshape(size_value(builder_, known->dims[0]), x.shape());
  return constant_like(x, load_scalar(known->tensor.bytes.data(), x.dtype(), 0));
}

const void* Translation::read(const op::Parameter& parameter, bool insist) {
  const size_t index = parameter.index;
  if (index >= inputs_.size()) return weights_[index - inputs_.size()].view.data();
  if (!insist) return nullptr;
  require<NeedsValues>(index < example_.inputs.size() && example_.inputs[index] != nullptr,
                       "a shape, a branch or a loop depends on the values of the input '{}'", parameter.name);
  inspected_.insert(index);
  return example_.inputs[index];
}

}  // namespace fusee::onnx
