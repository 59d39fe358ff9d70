#include "import/source/draft.h"

#include "graph/scalar.h"
#include "graph/value.h"
#include "support/float_mode.h"
#include "support/trace.h"

namespace fusee {
namespace {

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

Draft::Draft(const Graph& inputs, const Example& example, const std::set<int>& fixed)
    : example_(example),
      fixed_(fixed),
      builder_(inputs.symbols),
      assumptions_(inputs.symbols, example.open),
      constants_(assumptions_,
                 [this](const op::Parameter& parameter, bool insist) { return read(parameter, insist); }) {
  for (const int symbol : fixed) assumptions_.same(Dim::symbol(symbol), example.sizes[symbol]);
  for (const NodeId id : inputs.parameters) {
    Type type = inputs[id].type;
    for (Dim& size : type.shape) size = settled(size);
    inputs_.push_back(builder_.parameter(inputs[id].as<op::Parameter>()->name, type));
  }
}

Dim Draft::settled(const Dim& dim) const {
  if (fixed_.empty()) return dim;
  return substitute(dim, [&](const Atom& atom) {
    return fixed_.contains(atom.id) ? std::optional<Dim>(example_.sizes[atom.id]) : std::nullopt;
  });
}

Value Draft::weight(const Type& type, std::string name, Bytes bytes) {
  if (std::ssize(bytes.view) <= size_of(type.dtype)) {
    const Scalar value = bytes.view.empty() ? Scalar() : load_scalar(bytes.view.data(), type.dtype, 0);
    return broadcast_to(constant(builder_, type.dtype, value), type.shape);
  }
  weights_.push_back(std::move(bytes));
  return builder_.parameter(name.empty() ? fmt::format("constant_{}", weights_.size()) : std::move(name), type, true);
}

Value Draft::weight(const Tensor& tensor) {
  return weight({tensor.dtype, {tensor.shape.begin(), tensor.shape.end()}}, "",
                Bytes::of({tensor.data<char>(), tensor.bytes.size()}));
}

std::string_view Draft::bytes_of(Value x) const {
  const auto* parameter = x.node().as<op::Parameter>();
  return parameter && parameter->index >= inputs_.size() ? weights_[parameter->index - inputs_.size()].view : "";
}

Value Draft::true_positions(Value x) {
  const Tensor& flags = constants_.tensor(cast(x, DType::kBool));
  std::vector<int64_t> found;
  for (int64_t i = 0; i < flags.numel(); ++i) {
    if (flags.bytes[i] != std::byte{0}) found.push_back(i);
  }
  return weight({DType::kI64, {std::ssize(found)}}, "",
                Bytes::of({reinterpret_cast<const char*>(found.data()), found.size() * sizeof(int64_t)}));
}

void Draft::count_step() {
  require<Unsupported>(++steps_ <= kMaxNodes && builder_.size() <= kMaxNodes,
                       "the model comes to more than {} nodes, with its functions expanded and its loops unrolled",
                       kMaxNodes);
}

Imported Draft::finish() && {
  const trace::Span span("finish the graph");
  Graph graph = without_unused_weights(builder_.finish(), inputs_.size(), weights_);
  return {{{std::move(graph)}},
          std::move(weights_),
          assumptions_.guards(),
          {inspected_.begin(), inspected_.end()},
          assumptions_.has_only_limits()};
}

const void* Draft::read(const op::Parameter& parameter, bool insist) {
  const size_t index = parameter.index;
  if (index >= inputs_.size()) return weights_[index - inputs_.size()].view.data();
  if (!insist) return nullptr;
  require<NeedsValues>(index < example_.inputs.size() && example_.inputs[index] != nullptr,
                       "a shape, a branch or a loop depends on the values of the input '{}'", parameter.name);
  inspected_.insert(index);
  return example_.inputs[index];
}

Imported import_draft(Module inputs, Example example, const std::function<void(Draft&)>& translate) {
  const FloatModeScope default_mode;
  for (std::set<int> fixed;;) {
    set_hints(inputs, example.sizes);
    try {
      Draft draft(inputs.main(), example, fixed);
      translate(draft);
      return std::move(draft).finish();
    } catch (const SizeFound& found) {
      example.sizes[found.symbol] = found.size;
      example.open.erase(found.symbol);
    } catch (const Restart& restart) {
      const size_t before = fixed.size();
      fixed.insert(restart.symbols.begin(), restart.symbols.end());
      invariant(fixed.size() > before, "an import asks again for a size that is fixed");
    }
  }
}

void restart_with_fixed_sizes(std::span<const Value> operands) {
  Restart restart;
  for (const int first : {1, 0}) {
    for (const Value& operand : operands) {
      for (int axis = first; operand && axis < operand.rank(); ++axis) add_symbols(operand.size(axis), restart.symbols);
    }
    if (!restart.symbols.empty()) throw std::move(restart);
  }
}

}  // namespace fusee
