#include "import/onnx/translation.h"

#include <algorithm>

#include "graph/scalar.h"
#include "import/onnx/table.h"
#include "ops/quantization.h"
#include "support/trace.h"

namespace fusee::onnx {
namespace {

/// An Error whose message already names its node, so that enclosing nodes pass it on unchanged.
class NodeError : public Error {
 public:
  using Error::Error;
};

void refuse_codes(const std::vector<Item>& items) {
  for (const Item& item : items) {
    require<Unsupported>(item.code_bits == 0, "Fusee takes integers of {} bits only as weights that are dequantised",
                         item.code_bits);
  }
}

}  // namespace

void Translation::run() && {
  std::vector<Item> arguments;
  std::map<std::string_view, Value> given;
  for (const Value& input : draft_.inputs()) given[input.node().as<op::Parameter>()->name] = input;
  for (const ValueInfo& input : model_.graph.inputs)
    arguments.push_back(given.contains(input.name) ? given[input.name]
                                                   : weight(model_.graph.initializers.at(input.name)));
  Scope scope{.graph = &model_.graph, .opset = model_.opset.value_or(0)};
  const std::vector<Item> results = run_graph(scope, std::move(arguments));

  for (size_t i = 0; i < results.size(); ++i) {
    const std::string_view name = model_.graph.outputs[i].name;
    require<Unsupported>(static_cast<bool>(results[i].value), "the output '{}' is no tensor", name);
    builder().output(std::string(name), results[i].value);
  }
}

std::vector<Item> Translation::run_nested(const GraphProto& graph, Scope& outer, std::vector<Item> arguments) {
  require(arguments.size() == graph.inputs.size(), "its graph takes {} inputs, not {}", graph.inputs.size(),
          arguments.size());
  Scope scope{&graph, &outer, outer.opset, outer.depth + 1, outer.path, outer.attributes};
  std::vector<Item> results = run_graph(scope, std::move(arguments));
  refuse_codes(results);
  return results;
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
    builder().set_origin({node.full_op(), scope.path + std::string(node.name)});
    std::vector<Item> results = apply(node, scope, inputs);
    for (size_t i = 0; i < node.outputs.size(); ++i) {
      if (node.outputs[i].empty()) continue;
      require<Unsupported>(i < results.size(), "Fusee does not give its output {}", i);
      if (results[i].value) results[i].value = draft_.with_short_sizes(folded(results[i].value));
      scope.items[node.outputs[i]] = std::move(results[i]);
    }
  } catch (const NodeError&) {
    throw;
  } catch (const NeedsValues& error) {
    throw NeedsValues(named(error.what()));
  } catch (const Unsupported& error) {
    throw NodeError(named(error.what()));
  } catch (const Error& error) {
    std::vector<Value> operands;
    for (const Item& input : inputs) operands.push_back(input.value);
    restart_with_fixed_sizes(operands);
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
    const Entry& entry = *find_entry(node.full_op());
    if ((entry.traits & kTakesCodes) == 0) refuse_codes(inputs);
    Call call(*this, scope, node, inputs, std::move(attributes));
    return run_entry(entry, call);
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

Item Translation::weight(const TensorProto& tensor) {
  Item& item = tensors_[&tensor];
  if (item.value) return item;
  const Shape shape(tensor.shape.begin(), tensor.shape.end());
  const std::optional<CodeType> code = code_type_of(tensor.type);
  if (!code) return item = draft_.weight({dtype_of(tensor.type), shape}, std::string(tensor.name), tensor.bytes);
  const Value bytes = draft_.weight({DType::kU8, {tensor.needed_bytes()}}, std::string(tensor.name), tensor.bytes);
  item.value = cast(reshape(slice(ops::unpack_codes(bytes, code->bits), 0, 0, numel(shape)), shape), code->dtype);
  const int sign = 1 << (code->bits - 1);
  if (!is_unsigned(code->dtype)) item.value = (item.value ^ sign) - sign;
  item.code_bits = code->bits;
  return item;
}

/// Replaces a one-element value that is known at import time by a constant or a size, so that entries and pattern
/// matching can see it.
Value Translation::folded(Value x) {
  const Known* known = x.type().numel() == 1 ? constants().peek(x) : nullptr;
  if (!known || (!known->dims.empty() && x.dtype() != DType::kI64)) return x;
  if (!known->dims.empty()) return reshape(size_value(builder(), known->dims[0]), x.shape());
  return constant_like(x, load_scalar(known->tensor.bytes.data(), x.dtype(), 0));
}

}  // namespace fusee::onnx
