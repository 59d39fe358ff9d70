#include "import/source/draft.h"

#include <algorithm>

#include "graph/interpreter.h"
#include "graph/scalar.h"
#include "graph/value.h"
#include "import/source/elements.h"
#include "ops/selection.h"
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

/// Whether `dim` has more atoms than `budget`, which is reduced by them.
bool exceeds(const Dim& dim, int& budget) {
  for (const Term& term : dim.terms()) {
    for (const AtomPtr& atom : term.factors) {
      --budget;
      if (budget < 0 || exceeds(atom->a, budget) || exceeds(atom->b, budget)) return true;
    }
  }
  return false;
}

}  // namespace

Draft::Draft(const Graph& inputs, const Example& example, std::string why_no_phases,
             const std::map<int, std::string>& why_fixed)
    : example_(example),
      why_no_phases_(std::move(why_no_phases)),
      builder_(inputs.symbols),
      assumptions_(builder_, example.open),
      constants_(assumptions_,
                 [this](const op::Parameter& parameter, bool insist) { return read(parameter, insist); }) {
  for (const int symbol : example.fixed) {
    const Dim excess = Dim::symbol(symbol) - example.sizes[symbol];
    const auto why = why_fixed.find(symbol);
    const std::string failure =
        fmt::format("the model was compiled for {} = {}{}", inputs.symbols[symbol].name, example.sizes[symbol],
                    why == why_fixed.end() ? "" : ", because of " + why->second);
    for (const Dim& slack : {excess, -excess})
      why == why_fixed.end() ? assumptions_.insist({slack, 1, failure}) : void(assumptions_.add({slack, 1, failure}));
  }
  for (const NodeId id : inputs.parameters) {
    Type type = inputs[id].type;
    for (Dim& size : type.shape) size = settled(size);
    inputs_.push_back(builder_.parameter(inputs[id].as<op::Parameter>()->name, type));
  }
}

Dim Draft::settled(const Dim& dim) const {
  if (example_.fixed.empty()) return dim;
  return substitute(dim, [&](const Atom& atom) {
    return example_.fixed.contains(atom.id) ? std::optional<Dim>(example_.sizes[atom.id]) : std::nullopt;
  });
}

Value Draft::weight(const Type& type, std::string name, Bytes bytes) {
  const size_t element = size_of(type.dtype);
  // Zero points are often all the same, which saves work in a product.
  const bool is_uniform = type.rank() == 1 && is_integer(type.dtype) && bytes.view.size() > element &&
                          bytes.view.substr(element) == bytes.view.substr(0, bytes.view.size() - element);
  if (bytes.view.size() <= element || is_uniform) {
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

std::optional<std::vector<Dim>> Draft::known_dims(Value x) {
  return allows_phases() ? constants_.symbolic_dims(x) : constants_.dims(x);
}

std::vector<Value> Draft::elements(Value x, DType dtype) {
  constexpr int64_t kMostElements = 4096;
  require<Unsupported>(Assumptions::fix(x.type().numel()) <= kMostElements, "it takes more than {} sizes from data",
                       kMostElements);
  for (const Dim& size : x.shape()) Assumptions::fix(size);
  return elements_of(cast(x, dtype), [&](Value index) {
    const std::optional<std::vector<Dim>> dims = constants_.symbolic_dims(index);
    return dims && dims->at(0).is_constant() ? std::optional(dims->at(0).constant()) : std::nullopt;
  });
}

/// x, as a node that exists only in the current body, so that what is learnt of it does too.
Value Draft::in_body(Value x) {
  const NodeId body = builder_.body();
  if (body == kNoLoop || builder_.nesting().loop_of(x.id()) == body) return x;
  return builder_.add(op::Capture{}, {x, Value(&builder_, body)});
}

Shape Draft::sizes(std::span<const Value> scalars) {
  constexpr int64_t kUsualSize = 64;
  std::vector<Value> own;
  std::vector<Value> unknown;
  std::vector<int64_t> hints;
  for (const Value& scalar : scalars) {
    const Value x = own.emplace_back(known_dims(scalar) ? scalar : in_body(scalar));
    if (known_dims(x) || std::ranges::count(unknown, x.id(), &Value::id) > 0) continue;
    unknown.push_back(x);
    const std::optional<int64_t> hint = value_at_hints(x, [&](const op::Parameter& parameter) {
      return parameter.index < std::ssize(example_.inputs) ? example_.inputs[parameter.index] : read(parameter, false);
    });
    hints.push_back(hint && *hint >= 0 && *hint <= kLargestSizeFromData ? *hint : kUsualSize);
  }
  const Shape symbols = unknown.empty() ? Shape() : ops::read_sizes(unknown, hints);
  for (size_t i = 0; i < unknown.size(); ++i) constants_.learn(unknown[i], symbols[i]);
  Shape found;
  for (const Value& x : own) found.push_back(constants_.dims(x)[0]);
  return found;
}

Shape Draft::sizes(Value x) {
  std::optional<std::vector<Dim>> known = known_dims(x);
  return known ? std::move(*known) : sizes(elements(x));
}

ops::Values Draft::select(const ops::Values& operands, const Build& build) {
  const auto is_constant = [&](Value x) {
    const Known* known = constants_.peek(x);
    return known && known->dims.empty();
  };
  if (allows_phases() && !std::ranges::all_of(operands, is_constant)) return build(operands);
  Builder alone;
  std::vector<Tensor> inputs;
  ops::Values parameters;
  for (const Value& x : operands) {
    inputs.push_back(constants_.tensor(x));
    parameters.push_back(alone.parameter("", x.type()));
  }
  alone.set_origin(builder_.origin());
  for (const Value& result : build(parameters)) alone.output("", result);
  ops::Values results;
  for (const Tensor& result : interpret(alone.finish(), inputs)) results.push_back(weight(result));
  return results;
}

Value Draft::with_short_sizes(Value x) {
  constexpr int kMostAtoms = 24;
  for (int axis = 0; axis < x.rank(); ++axis) {
    const Dim size = x.size(axis);
    int budget = kMostAtoms;
    if (!exceeds(size, budget) || !allows_phases() || !is_from_data(size, builder_.symbols())) continue;
    const auto [entry, is_new] = short_sizes_[builder_.body()].try_emplace(size);
    if (is_new)
      entry->second =
          ops::read_sizes(std::array{size_value(builder_, size)}, std::array{assumptions_.example(size)})[0];
    x = with_equal_size(x, axis, entry->second);
  }
  return x;
}

void Draft::broadcast_when_run(Value& a, Value& b, int back) {
  const Dim first = a.size(-back);
  const Dim second = b.size(-back);
  const auto covers = [&](const Dim& size, const Dim& other) {
    return size.is_constant() || std::ranges::any_of(common_sizes_, [&](const std::array<Dim, 3>& made) {
             return made[0] == size && (made[1] == other || made[2] == other);
           });
  };
  Dim common = covers(first, second) ? first : second;
  if (!covers(first, second) && !covers(second, first)) {
    const Value own = size_value(builder_, first);
    common = sizes(std::array{fusee::select(equal(own, 1), size_value(builder_, second), own)})[0];
    common_sizes_.push_back({common, first, second});
  }
  for (Value* x : {&a, &b}) {
    const Dim size = x->size(-back);
    if (size == common) continue;
    const std::vector<std::string> names = names_of(builder_.symbols());
    const std::string failure =
        fmt::format("the sizes {} and {} do not broadcast", to_string(first, names), to_string(second, names));
    ops::assert_size(builder_, min(size - common, common - size), failure, size - 1);
    op::View stretched{x->shape(), dense_strides(x->shape())};
    stretched.shape[x->rank() - back] = common;
    stretched.strides[x->rank() - back] *= min(max(size - 1, 0), 1);
    *x = view(*x, std::move(stretched));
  }
}

ops::Random Draft::random(std::optional<int64_t> seed) {
  if (!seed_and_call_) {
    Dim own = builder_.symbol("seed", 0, Symbol::Kind::kSeed);
    seed_and_call_.emplace(std::move(own), builder_.symbol("call", 0, Symbol::Kind::kCallNumber));
  }
  ops::Random numbers(size_value(builder_, seed ? Dim(*seed) : seed_and_call_->first));
  numbers = numbers.stream(size_value(builder_, seed_and_call_->second));
  if (!seed) numbers = numbers.stream(size_value(builder_, ++draws_));
  for (NodeId loop = builder_.body(); loop != kNoLoop; loop = builder_.nesting()[loop].outer)
    numbers = numbers.stream({&builder_, loop});
  return numbers;
}

void Draft::attempt(const std::function<void()>& attempt) {
  const Assumptions before = assumptions_;
  const size_t known = constants_.count();
  try {
    attempt();
  } catch (...) {
    assumptions_ = before;
    constants_.forget_since(known);
    throw;
  }
}

void Draft::count_step() {
  require<Unsupported>(++steps_ <= kMaxNodes && builder_.size() <= kMaxNodes,
                       "the model comes to more than {} nodes, with its functions expanded and its loops unrolled",
                       kMaxNodes);
}

Imported Draft::finish() && {
  const trace::Span span("finish the graph");
  Graph graph = without_unused_weights(builder_.finish(), inputs_.size(), weights_);
  Imported imported{{{std::move(graph)}}, std::move(weights_), assumptions_.guards()};
  for (auto& [input, cause] : inspected_) imported.inspected.push_back({input, std::move(cause)});
  imported.guards_are_limits = assumptions_.has_only_limits();
  return imported;
}

const void* Draft::read(const op::Parameter& parameter, bool insist) {
  const size_t index = parameter.index;
  if (index >= inputs_.size()) return weights_[index - inputs_.size()].view.data();
  if (!insist) return nullptr;
  require<NeedsValues>(index < example_.inputs.size() && example_.inputs[index] != nullptr,
                       "a shape, a branch or a loop depends on the values of the input '{}'{}", parameter.name,
                       why_no_phases_);
  inspected_.emplace(index, to_string(builder_.origin()) + why_no_phases_);
  return example_.inputs[index];
}

Value with_equal_size(Value x, int axis, const Dim& size) {
  // A reshape would pin an image to its channels first. A slice suits any layout, but hides that the rows of a matrix,
  // or those of an input, are dense.
  if (axis >= 2 && !x.node().is<op::Parameter>()) return slice(x, axis, 0, size);
  Shape shape = x.shape();
  shape[axis] = size;
  return reshape(x, shape);
}

Imported import_draft(Module inputs, Example example, const std::function<void(Draft&)>& translate) {
  const FloatModeScope default_mode;
  std::string why_no_phases;
  std::map<int, std::string> why_fixed;
  while (true) {
    set_hints(inputs, example.sizes);
    Draft draft(inputs.main(), example, why_no_phases, why_fixed);
    try {
      translate(draft);
      return std::move(draft).finish();
    } catch (const SizeFound& found) {
      example.sizes[found.symbol] = found.size;
      example.open.erase(found.symbol);
    } catch (const Restart& restart) {
      const std::string origin = to_string(draft.builder().origin());
      if (!restart.symbols.empty() && *restart.symbols.rbegin() >= std::ssize(example.sizes)) {
        require<Unsupported>(example.allows_phases, "{}: a shape depends on random numbers", origin);
        example.allows_phases = false;
        why_no_phases = fmt::format(" (since {} cannot take a size from data)", origin);
        continue;
      }
      const size_t before = example.fixed.size();
      for (const int symbol : restart.symbols) {
        if (example.fixed.insert(symbol).second) why_fixed[symbol] = origin;
      }
      invariant(example.fixed.size() > before, "an import asks again for a size that is fixed");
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
