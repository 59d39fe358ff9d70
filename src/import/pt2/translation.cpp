#include "import/pt2/translation.h"

#include <algorithm>
#include <array>
#include <utility>

#include "graph/scalar.h"
#include "graph/value.h"
#include "import/pt2/assertions.h"
#include "import/pt2/sharing.h"
#include "import/pt2/statistics.h"
#include "support/overloaded.h"
#include "support/trace.h"

namespace fusee::pt2 {
namespace {

/// An Error whose message already names the op, so that enclosing ops do not add their names.
class OperationError : public Error {
 public:
  using Error::Error;
};

std::vector<Dim> traced(const std::vector<Size>& sizes) {
  std::vector<Dim> values;
  for (const Size& size : sizes) {
    require(size.traced >= 0, "a weight has a negative size or stride");
    values.emplace_back(size.traced);
  }
  return values;
}

bool has_size_from_values(const Block& block) {
  return std::ranges::any_of(block.tensors, [](const auto& entry) {
    return std::ranges::any_of(entry.second.sizes, [](const Size& size) { return size.traced < 0; });
  });
}

}  // namespace

Origin origin_of(const Operation& operation) {
  return {operation.target.substr(0, operation.target.rfind('.')), operation.module};
}

Translation::Translation(const Program& program, const Signature& signature, Draft& draft, bool trusting)
    : program_(program),
      signature_(signature),
      draft_(draft),
      trusting_(trusting),
      has_sizes_from_values_(has_size_from_values(program.main)) {}

void Translation::run() && {
  signature_.add_guards(draft_);
  for (int symbol = 0; !trusting_ && symbol < std::ssize(builder().symbols()); ++symbol)
    Assumptions::fix(draft_.settled(Dim::symbol(symbol)));

  auto parameter = draft_.inputs().end() - std::ssize(signature_.state());
  for (const size_t input : signature_.state()) {
    Item& item = item_of(program_.inputs[input].weight.value()) = add(*parameter++);
    item.lineage = add_lineage({});
  }
  Items inputs;
  auto next = draft_.inputs().begin();
  for (const Input& input : program_.inputs) {
    const bool is_tensor = program_.main.info(program_.main.inputs[inputs.size()]) != nullptr;
    Item& item = inputs.emplace_back();
    if (input.kind == Input::Kind::kWeight) item = weight(input.name, input.weight.value());
    if (input.kind == Input::Kind::kUser) item = is_tensor ? add(*next++) : Item{Number(*next++)};
    if (item.lineage < 0) item.lineage = add_lineage({});
    if (const auto range = program_.ranges.find(input.symbol); range != program_.ranges.end())
      check_range(*this, input.name, number(item), range->second);
  }
  const Items results = run_block(program_.main, inputs, false);

  // By lineage, since one buffer may have several names.
  std::map<int, Item> updates;
  for (size_t i = 0; i < inputs.size(); ++i) {
    const std::optional<size_t> update = program_.inputs[i].update;
    if (!update) continue;
    written_.insert(inputs[i].lineage);
    updates[inputs[i].lineage] = results[*update];
  }
  Items returned;
  for (const Output& output : program_.outputs) returned.push_back(results[output.place]);
  for (const size_t input : signature_.updated()) {
    const auto update = updates.find(inputs[input].lineage);
    returned.push_back(update != updates.end() ? update->second : inputs[input]);
  }
  std::vector<Value> outputs;
  for (const Item& item : returned) outputs.push_back(value(item));
  depend_on_assertions(outputs, passed(), draft_.assumptions());
  for (size_t i = 0; i < outputs.size(); ++i) builder().output(signature_.outputs()[i], outputs[i]);
  refuse_state(inputs, returned);
}

Item& Translation::item_of(const Weight& weight) {
  const TensorInfo& info = weight.info;
  std::vector<int64_t> place{info.offset.traced};
  for (const auto* sizes : {&info.sizes, &info.strides}) {
    for (const Size& size : *sizes) place.push_back(size.traced);
  }
  return weights_[{weight.storage.view.data(), info.dtype, place}];
}

Item Translation::weight(const std::string& name, const Weight& weight) {
  const TensorInfo& info = weight.info;
  Item& item = item_of(weight);
  if (item.is_tensor()) return item;
  item = add(aten::strided({info.dtype, traced(info.sizes)}, traced(info.strides), [&](const Type& dense) {
    const int64_t bytes = dense.bytes().constant();
    const int64_t start = bytes == 0 ? 0 : (traced({info.offset})[0] * size_of(info.dtype)).constant();
    require(bytes <= std::ssize(weight.storage.view) - start,
            "the weight '{}' needs {} bytes from byte {}, and its file has {}", name, bytes, start,
            weight.storage.view.size());
    return draft_.weight(dense, name, weight.storage.part(weight.storage.view.substr(start, bytes)));
  }));
  item.lineage = add_lineage({});
  return item;
}

Items Translation::run_block(const Block& block, const Items& arguments, bool autocast) {
  require(arguments.size() == block.inputs.size(), "its graph takes {} inputs, not {}", block.inputs.size(),
          arguments.size());
  Scope scope{block, autocast};
  for (size_t i = 0; i < arguments.size(); ++i) {
    const auto* name = std::get_if<Argument::Name>(&block.inputs[i].value);
    if (name) scope.items[name->text] = {arguments[i].content, scope.block.info(block.inputs[i]), arguments[i].lineage};
  }
  trace::Span span;
  for (const Operation& operation : block.operations) {
    if (&block == &program_.main) span.next(operation.target, trace::Kind::kOp);
    run_operation(operation, scope);
  }
  Items results;
  for (const Argument& output : block.outputs) results.push_back(item(output, scope));
  return results;
}

void Translation::run_operation(const Operation& operation, Scope& scope) {
  const auto named = [&](std::string_view cause) {
    if (cause.starts_with("aten.") && cause.find(": ") != std::string_view::npos)
      cause.remove_prefix(cause.find(": ") + 2);
    return fmt::format("{}: {}", to_string(Origin{operation.target, operation.module}), cause);
  };
  try {
    draft_.count_step();
    builder().set_origin(origin_of(operation));
    Items results = results_of(operation, scope);
    require(results.size() == operation.results.size(), "it gives {} results, not {}", results.size(),
            operation.results.size());
    for (size_t i = 0; i < results.size(); ++i) {
      const auto* name = std::get_if<Argument::Name>(&operation.results[i].value);
      if (!name) continue;
      results[i].info = scope.block.info(operation.results[i]);
      if (results[i].info && results[i].is_tensor()) {
        const DType dtype = tensor(results[i]).dtype();
        require(dtype == results[i].info->dtype, "it gives {}, not {}", to_string(dtype),
                to_string(results[i].info->dtype));
      }
      scope.items[name->text] = std::move(results[i]);
    }
  } catch (const VariesInBody&) {
    if (builder().body() != kNoLoop) throw;
    throw OperationError(named("a shape inside it depends on values that change from trip to trip"));
  } catch (const OperationError&) {
    throw;
  } catch (const NeedsValues& error) {
    throw NeedsValues(named(error.what()));
  } catch (const Error& error) {
    throw OperationError(named(error.what()));
  } catch (const std::out_of_range&) {
    throw OperationError(named("an operand's rank, or the length of a list, does not fit the others"));
  }
}

Items Translation::results_of(const Operation& operation, const Scope& scope) {
  if (updates_statistics(operation)) return norm_in_training(operation, scope);
  Items results = find_importer(operation.target)(*this, operation, scope);
  std::vector<int> sources;
  if (!operation.target.starts_with("aten.sym_")) {  // Those read only a shape.
    for_each_argument(operation, [&](const Argument& argument) {
      if (std::holds_alternative<Argument::Name>(argument.value)) sources.push_back(item(argument, scope).lineage);
    });
  }
  const int lineage = add_lineage(std::move(sources));
  for (Item& result : results) {
    if (result.lineage < 0) result.lineage = lineage;
    // A tensor that has been written also depends on the ops that wrote it.
    if (written_.contains(result.lineage)) sources_[result.lineage].push_back(lineage);
  }
  return results;
}

Items Translation::norm_in_training(const Operation& operation, const Scope& scope) {
  Operation plain = operation;
  for (const size_t place : kStatistics) plain.arguments[place] = {};
  Items results = results_of(plain, scope);
  const Value x = tensor(item(operation.arguments[0], scope));
  const Value momentum = value(item(operation.arguments[kMomentum], scope));
  for (const size_t place : kStatistics) {
    const Item running = item(operation.arguments[place], scope);
    if (!running.is_tensor()) continue;
    write(running, updated_statistic(operation, place, x, tensor(running), momentum));
    if (running.lineage >= 0) sources_[running.lineage].push_back(results.at(0).lineage);
  }
  return results;
}

int Translation::add_lineage(std::vector<int> sources) {
  std::erase(sources, -1);
  sources_.push_back(std::move(sources));
  return static_cast<int>(sources_.size()) - 1;
}

/// For each lineage, whether a result or an assertion depends on it.
std::vector<bool> Translation::needed_lineages(const Items& results) const {
  std::vector<bool> needed(sources_.size());
  std::vector<int> waiting = asserted_;
  for (const Item& result : results) waiting.push_back(result.lineage);
  while (!waiting.empty()) {
    const int lineage = waiting.back();
    waiting.pop_back();
    if (lineage < 0 || needed[lineage]) continue;
    needed[lineage] = true;
    waiting.insert(waiting.end(), sources_[lineage].begin(), sources_[lineage].end());
  }
  return needed;
}

/// Throws NeedsState if the results depend on a weight that the program updates, and that is not state yet. Any other
/// update, such as batch norm's count of batches, is dropped.
void Translation::refuse_state(const Items& inputs, const Items& results) const {
  const std::vector<bool> needed = needed_lineages(results);
  std::set<int> carried;
  for (const size_t input : signature_.state()) carried.insert(inputs[input].lineage);
  std::string message;
  std::set<size_t> state;
  for (size_t i = 0; i < inputs.size(); ++i) {
    const Input& updated = program_.inputs[i];
    if (!updated.weight || !written_.contains(inputs[i].lineage)) continue;
    for (size_t j = 0; j < inputs.size(); ++j) {
      const Input& read = program_.inputs[j];
      const bool is_same = inputs[i].lineage == inputs[j].lineage;
      if (!read.weight || !needed[inputs[j].lineage] || (!is_same && !overlap(*updated.weight, *read.weight))) continue;
      if (is_same && carried.contains(inputs[i].lineage)) continue;
      if (is_same && dense_elements(*updated.weight)) {
        carried.insert(inputs[i].lineage);
        state.insert(i);
      }
      if (!message.empty()) continue;
      message = fmt::format(
          "it updates its buffer '{}'{}, on which its results depend, and which a session cannot carry; "
          "call eval() on it, or export it with that tensor as an input and an output",
          updated.name, is_same ? "" : fmt::format(" and so '{}', which shares its memory", read.name));
    }
  }
  if (!message.empty()) throw NeedsState(message, std::move(state));
}

Item Translation::item(const Argument& argument, const Scope& scope) {
  return std::visit(Overloaded{[&](const Argument::Name& name) {
                                 const auto found = scope.items.find(name.text);
                                 require(found != scope.items.end(), "nothing before it defines '{}'", name.text);
                                 return found->second;
                               },
                               [](int64_t whole) { return Item{Number(Dim(whole))}; },
                               [&](double real) { return Item{Number(constant(builder(), DType::kF64, real))}; },
                               [](bool flag) { return Item{truth(flag)}; }, [](const auto&) { return Item(); }},
                    argument.value);
}

Item Translation::add(Value value) {
  const aten::Aliases::Id id = aliases_.add(value);
  bodies_[id] = builder().body();
  return {id};
}

Item Translation::add_possible_view(Value value, const Item& source) {
  Item copy = add(value);
  possible_views_.add(aliases_.owner(std::get<aten::Aliases::Id>(source.content)),
                      std::get<aten::Aliases::Id>(copy.content), tensor(source).shape());
  return copy;
}

void Translation::write(const Item& item, Value value) {
  const auto id = std::get<aten::Aliases::Id>(item.content);
  require(bodies_.at(aliases_.owner(id)) == builder().body(),
          "it writes to a tensor from outside its branch or loop; return the new values from there instead");
  aliases_.write(id, value);
  possible_views_.note_write(aliases_.owner(id));
  written_.insert(item.lineage);
}

Value Translation::tensor(const Item& item) {
  require(item.is_tensor(), "an operand is no tensor that Fusee computes");
  const auto id = std::get<aten::Aliases::Id>(item.content);
  for (const Dim& size : possible_views_.deciding_sizes(aliases_.owner(id))) {
    if (draft_.assumptions().same(size, 1)) throw TracedSizesInvalid();
  }
  return aliases_.read(id);
}

Number Translation::number(const Item& item) {
  require(item.is_number(), "an operand is no number");
  return std::get<Number>(item.content);
}

Value Translation::value(const Item& item) {
  return item.is_number() ? as_tensor(builder(), number(item)) : tensor(item);
}

aten::Argument Translation::resolve(const Number& number) {
  if (const Dim* size = std::get_if<Dim>(&number)) return {*size};
  if (const auto* condition = std::get_if<Condition>(&number))
    return {draft_.assumptions().at_most(0, condition->slack)};
  const Value x = as_tensor(builder(), number);
  if (is_float(x.dtype()))
    return {std::get<double>(load_scalar(draft_.constants().tensor(x).bytes.data(), x.dtype(), 0))};
  if (x.dtype() == DType::kBool) return {draft_.constants().dims(x)[0] != 0};
  if (not_negative_.contains(x.id()) || draft_.known_dims(x)) return {draft_.sizes(x)[0]};
  const Shape parts = draft_.sizes(std::array{maximum(x, 0), maximum(-x, 0)});
  return {parts[0] - parts[1]};
}

int64_t Translation::example(const Size& size) {
  const std::optional<Dim> dim = signature_.size(builder(), size);
  return dim ? draft_.assumptions().example(*dim) : -1;
}

std::optional<Shape> Translation::sizes(const std::vector<Size>& sizes) {
  Shape shape;
  for (const Size& size : sizes) {
    if (!trusting_) return std::nullopt;
    if (size.expression.empty()) {
      shape.emplace_back(size.traced);
      continue;
    }
    const auto [place, is_new] = sizes_.try_emplace(size.expression);
    if (is_new) place->second = signature_.size(builder(), size);
    if (!place->second) return std::nullopt;
    shape.push_back(draft_.settled(*place->second));
  }
  return shape;
}

}  // namespace fusee::pt2
