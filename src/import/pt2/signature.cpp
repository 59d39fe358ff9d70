#include "import/pt2/signature.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cctype>

#include "graph/value.h"
#include "import/pt2/expression.h"
#include "import/pt2/sharing.h"
#include "shape/solve.h"

namespace fusee::pt2 {
namespace {

/// The name that torch.export gives the input at this path of keys and indices.
std::string input_name(std::span<const std::string> path) {
  std::string name = fmt::format("{}", fmt::join(path, "_"));
  for (char& c : name) c = std::isalnum(static_cast<unsigned char>(c)) != 0 ? static_cast<char>(std::tolower(c)) : '_';
  return name;
}

/// "x.size()[0] <= 512" for "L['x'].size()[0] <= 512".
std::string readable(std::string guard) {
  for (size_t at = 0; (at = guard.find("L['", at)) != std::string::npos;) {
    guard.erase(at, 3);
    if (const size_t end = guard.find("']", at); end != std::string::npos) guard.erase(end, 2);
  }
  return guard;
}

void add_export_guard(Draft& draft, const Dim& slack, const std::string& condition) {
  const Requirement guard{slack, 1, "the model was exported for " + condition};
  if (!draft.assumptions().add(guard))
    check_sizes({&guard, 1}, draft.builder().symbols(), hints_of(draft.builder().symbols()));
}

}  // namespace

Signature::Signature(const Program& program, const std::set<size_t>& state)
    : program_(program), state_count_(state.size()) {
  std::ranges::copy(updated_inputs(program, Input::Kind::kUser), std::back_inserter(updated_));
  updated_.insert(updated_.end(), state.begin(), state.end());
  for (const Output& output : program.outputs) outputs_.push_back(output.name);
  for (const size_t input : updated_) outputs_.push_back(program.inputs[input].name + "_updated");

  Builder builder;
  std::vector<GivenShape> traced;
  for (size_t i = 0; i < program.inputs.size(); ++i) {
    if (program.inputs[i].kind != Input::Kind::kUser) continue;
    const std::string& name = program.inputs[i].name;
    const auto tensor = program.main.tensors.find(name);
    const TensorInfo info = tensor == program.main.tensors.end() ? TensorInfo{program.inputs[i].dtype} : tensor->second;
    GivenShape& shape = traced.emplace_back(GivenShape{name});
    const auto symbol = [&](std::span<const std::string> path) -> Number {
      const int next = static_cast<int>(symbols_.size());
      if (symbols_.emplace(path[0], next).second) builder.symbol(fmt::format("{}_{}", name, shape.declared.size()), 2);
      return Dim::symbol(symbols_[path[0]]);
    };
    for (const Size& size : info.sizes) {
      const Number number = size.expression.empty() ? Number(size.traced) : evaluate(builder, size.expression, symbol);
      require<Unsupported>(std::holds_alternative<Dim>(number), "the input '{}' has the size {}", name,
                           size.expression);
      shape.declared.push_back(std::get<Dim>(number));
      shape.actual.push_back(size.traced >= 0 ? size.traced
                                              : shape.declared.back().evaluate(hints_of(builder.symbols())));
    }
    static_cast<void>(builder.parameter(name, {info.dtype, shape.declared}).type().bytes());  // Throws if it overflows.
  }
  for (const size_t input : state) {
    const TensorInfo& info = program.inputs[input].weight.value().info;
    Type type{info.dtype};
    for (const Size& size : info.sizes) type.shape.emplace_back(size.traced);
    builder.parameter(program.inputs[input].name, type);
  }
  Module module{{builder.finish()}};
  set_hints(module, solve_sizes(module.main().symbols, traced).values);
  inputs_ = module.main();
}

std::optional<Dim> Signature::size(Builder& builder, const Size& size) const {
  if (size.expression.empty()) return size.traced;
  try {
    const Number number = evaluate(builder, size.expression, [&](std::span<const std::string> path) -> Number {
      require<Unsupported>(symbols_.contains(path[0]), "it depends on data");
      return Dim::symbol(symbols_.at(path[0]));
    });
    if (const Dim* dim = std::get_if<Dim>(&number)) return *dim;
  } catch (const Unsupported&) {  // NOLINT(bugprone-empty-catch): the op that gives the tensor will work it out.
  }
  return std::nullopt;
}

/// Resolves a path in a guard: to an input that is a number, or to a size of an input tensor.
Number Signature::look_up(const Draft& draft, std::span<const std::string> path) const {
  const bool is_size = path.size() > 3 && path[path.size() - 2] == "size";
  require<Unsupported>(path.size() > 1 && path[0] == "L", "it names no input");
  std::string name = input_name(path.subspan(1, path.size() - (is_size ? 3 : 1)));
  int place = 0;
  for (const Input& input : program_.inputs) {
    if (!input.weight && name == fmt::format("flat_args_{}", place++)) name = input.name;
  }
  for (const Value& input : draft.inputs()) {
    if (input.node().as<op::Parameter>()->name != name) continue;
    if (!is_size && input.rank() == 0) return input;
    for (int axis = 0; is_size && axis < input.rank(); ++axis) {
      if (path.back() == std::to_string(axis)) return input.size(axis);
    }
  }
  fail<Unsupported>("it names no input");
}

void Signature::add_guard(Draft& draft, const std::string& guard) const {
  // Fusee's inputs are dense, whatever those of the export were.
  if (guard.find(".stride()") != std::string::npos || guard.find(".storage_offset()") != std::string::npos) return;
  Number holds;
  try {
    holds = evaluate(draft.builder(), guard, [&](std::span<const std::string> path) { return look_up(draft, path); });
  } catch (const Unsupported&) {
    for (int symbol = 0; symbol < std::ssize(inputs_.symbols); ++symbol) {
      const auto& [name, traced, kind] = inputs_.symbols[symbol];
      const Dim excess = Dim::symbol(symbol) - traced;
      add_export_guard(draft, min(excess, -excess),
                       fmt::format("{} = {}, and Fusee cannot check {} at other sizes", name, traced, readable(guard)));
    }
    return;
  }
  const auto* condition = std::get_if<Condition>(&holds);
  add_export_guard(draft,
                   condition ? condition->slack
                             : draft.constants().dims(cast(as_tensor(draft.builder(), holds), DType::kBool))[0] - 1,
                   readable(guard));
}

void Signature::add_guards(Draft& draft) const {
  for (const auto& [key, range] : program_.ranges) {
    if (!symbols_.contains(key)) continue;
    const Dim symbol = Dim::symbol(symbols_.at(key));
    const std::string& name = inputs_.symbols[symbols_.at(key)].name;
    // Tracing takes each size to be at least 2, whatever the user asked for.
    if (range.least > 2) add_export_guard(draft, symbol - *range.least, fmt::format("{} >= {}", name, *range.least));
    if (range.most) add_export_guard(draft, *range.most - symbol, fmt::format("{} <= {}", name, *range.most));
  }
  for (const std::string& guard : program_.guards) add_guard(draft, guard);
}

}  // namespace fusee::pt2
