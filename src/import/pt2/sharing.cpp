#include "import/pt2/sharing.h"

#include <algorithm>

#include "graph/view.h"
#include "import/aten/importer.h"

namespace fusee::pt2 {
namespace {

using aten::Sharing;

/// Empty if one of them depends on data.
std::optional<std::vector<Dim>> traced(const std::vector<Size>& sizes) {
  std::vector<Dim> values;
  for (const Size& size : sizes) {
    if (size.traced < 0) return std::nullopt;
    values.emplace_back(size.traced);
  }
  return values;
}

/// By position, `copy` is the second flag of `to`.
bool asks_for_a_copy(const Operation& operation) {
  std::vector<bool> flags;
  for (const Argument& argument : operation.arguments) {
    if (const bool* flag = std::get_if<bool>(&argument.value)) flags.push_back(*flag);
  }
  return (flags.size() > 1 && flags[1]) || std::ranges::any_of(operation.keywords, [](const auto& keyword) {
           const bool* flag = std::get_if<bool>(&keyword.second.value);
           return keyword.first == "copy" && flag && *flag;
         });
}

/// For each of some tensors, the program's input in whose memory it lies.
using Owners = std::vector<std::optional<size_t>>;

/// Takes the owners of the block's last inputs, and returns those of its outputs.
Owners find_writes(const Block& block, const Owners& given, std::set<size_t>& written) {
  std::unordered_map<std::string_view, std::optional<size_t>> owners;
  const auto owner = [&](const Argument& argument) -> std::optional<size_t>& {
    const auto* name = std::get_if<Argument::Name>(&argument.value);
    return name ? owners[name->text] : owners[""] = std::nullopt;
  };
  for (size_t back = std::min(given.size(), block.inputs.size()); back > 0; --back)
    owner(block.inputs[block.inputs.size() - back]) = given[given.size() - back];
  for (const Operation& operation : block.operations) {
    Owners operands;
    Owners results;
    const Block* inner = nullptr;
    for_each_argument(operation, [&](const Argument& argument) {
      operands.push_back(owner(argument));
      if (const auto* graph = std::get_if<std::shared_ptr<const Block>>(&argument.value)) inner = graph->get();
    });
    if (inner) results = find_writes(*inner, operands, written);
    results.resize(operation.results.size());
    const bool of_an_input = !operands.empty() && operands[0];
    if (of_an_input && writes_in_place(operation)) written.insert(operands[0].value());
    for (size_t i = 0; i < results.size(); ++i)
      owner(operation.results[i]) = of_an_input && shares_memory(operation, i, block) ? operands[0] : results[i];
  }
  Owners results;
  for (const Argument& output : block.outputs) results.push_back(owner(output));
  return results;
}

}  // namespace

std::string entry_of(std::string_view target) { return aten::functional_form(target).value_or(std::string(target)); }

bool writes_in_place(const Operation& operation) {
  const std::optional<std::string> functional = aten::functional_form(operation.target);
  return functional && aten::sharing_of(*functional) == Sharing::kNever;
}

bool shares_memory(const Operation& operation, size_t index, const Block& block) {
  const Sharing sharing = aten::sharing_of(entry_of(operation.target)).value_or(Sharing::kNever);
  if (sharing == Sharing::kNever || operation.arguments.empty() || index >= operation.results.size()) return false;
  const TensorInfo* operand = block.info(operation.arguments[0]);
  const TensorInfo* result = block.info(operation.results[index]);
  if (!operand || !result || operand->dtype != result->dtype) return false;
  if (sharing == Sharing::kAlways) return true;
  if (sharing == Sharing::kIfUnchanged && asks_for_a_copy(operation)) return false;
  const auto sizes = traced(operand->sizes);
  const auto strides = traced(operand->strides);
  const auto shape = traced(result->sizes);
  if (!sizes || !strides || !shape || numel(*shape) == 0 || numel(*shape) != numel(*sizes)) return true;
  if (sharing == Sharing::kIfUnchanged) return strides == traced(result->strides);
  return *strides == dense_strides(*sizes) || compose({*shape, dense_strides(*shape)}, {*sizes, *strides}).has_value();
}

std::set<size_t> updated_inputs(const Program& program) {
  std::set<size_t> written;
  Owners owners(program.inputs.size());
  for (size_t i = 0; i < owners.size(); ++i) {
    if (program.inputs[i].kind == Input::Kind::kUser) owners[i] = i;
    if (owners[i] && program.inputs[i].update) written.insert(i);
  }
  find_writes(program.main, owners, written);
  return written;
}

}  // namespace fusee::pt2
