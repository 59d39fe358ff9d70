#include "import/pt2/sharing.h"

#include <algorithm>

#include "graph/view.h"
#include "import/aten/signature.h"
#include "import/pt2/expression.h"
#include "import/pt2/statistics.h"
#include "support/error.h"

namespace fusee::pt2 {
namespace {

using aten::Sharing;

/// Empty if one of them has no value.
std::optional<std::vector<Dim>> values_of(const std::vector<Size>& sizes, const SizeValue& value) {
  std::vector<Dim> values;
  for (const Size& size : sizes) {
    const int64_t number = value(size);
    if (number < 0) return std::nullopt;
    values.emplace_back(number);
  }
  return values;
}

/// Sizes that depend on data were not traced, but any that are large enough give the same layout.
int64_t at_a_usual_size(const Size& size) {
  constexpr int64_t kUsual = 24;
  if (size.expression.empty()) return size.traced;
  try {
    Builder builder;
    const Number number = evaluate(builder, size.expression, [](auto /*path*/) { return Number(Dim(kUsual)); });
    return std::holds_alternative<Dim>(number) ? std::get<Dim>(number).constant() : -1;
  } catch (const Unsupported&) {
    return -1;
  }
}

SizeValue as_traced(const TensorInfo& info) {
  const auto is_traced = [](const Size& size) { return size.traced >= 0; };
  if (std::ranges::all_of(info.sizes, is_traced) && std::ranges::all_of(info.strides, is_traced)) return &Size::traced;
  return at_a_usual_size;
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

/// Whether no label of the operand is summed over: "ij->ji" or "ii->i", but not "ij->i" or "ii".
bool only_moves_axes(std::string_view equation) {
  const size_t arrow = equation.find("->");
  return std::ranges::all_of(equation.substr(0, arrow), [&](char label) {
    if (arrow != std::string_view::npos) return label == ' ' || equation.find(label, arrow) != std::string_view::npos;
    return label == ' ' || label == '.' || std::ranges::count(equation, label) == 1;
  });
}

/// For the ops that give views of the items of a list, which their schemas do not say.
std::optional<OperandPlace> viewed_item(const Operation& operation, size_t index) {
  const auto length = [&](size_t place) {
    const auto* list =
        place < operation.arguments.size() ? std::get_if<Argument::List>(&operation.arguments[place].value) : nullptr;
    return list ? list->size() : 0;
  };
  if (operation.target == "aten.broadcast_tensors.default" || operation.target.starts_with("aten.meshgrid.") ||
      operation.target.starts_with("aten.atleast_") ||
      (operation.target == "aten.cartesian_prod.default" && length(0) == 1))
    return index < length(0) ? std::optional(OperandPlace{0, index}) : std::nullopt;
  if (operation.target != "aten.einsum.default" || length(1) != 1) return std::nullopt;
  const auto* equation = std::get_if<std::string>(&operation.arguments[0].value);
  return equation && only_moves_axes(*equation) ? std::optional(OperandPlace{1, 0}) : std::nullopt;
}

Sharing sharing_of(const Operation& operation) {
  // These ops are not in the ATen importer's table.
  if (operation.target == "aten.as_strided.default" || operation.target == "aten.requires_grad_.default")
    return Sharing::kAlways;
  return aten::sharing_of(entry_of(operation.target)).value_or(Sharing::kNever);
}

bool views_first_argument(const Operation& operation, size_t index, const Block& block, SizeValue value) {
  const Sharing sharing = sharing_of(operation);
  if (sharing == Sharing::kNever || operation.arguments.empty() || index >= operation.results.size()) return false;
  const TensorInfo* operand = block.info(operation.arguments[0]);
  const TensorInfo* result = block.info(operation.results[index]);
  if (!operand || !result || operand->dtype != result->dtype) return false;
  if (sharing == Sharing::kAlways) return true;
  if (sharing == Sharing::kIfUnchanged && (asks_for_a_copy(operation) || operand->device != result->device))
    return false;
  if (!value) value = as_traced(*operand);
  const auto sizes = values_of(operand->sizes, value);
  const auto strides = values_of(operand->strides, value);
  const auto shape = values_of(result->sizes, value);
  if (!sizes || !strides || !shape || numel(*shape) == 0 || numel(*shape) != numel(*sizes)) return true;
  if (sharing == Sharing::kIfUnchanged) {
    // The stride of an axis of size 1 does not keep a tensor from being contiguous.
    const bool skips_ones = operation.target == "aten.contiguous.default";
    for (size_t axis = 0; axis < sizes->size(); ++axis) {
      if ((*strides)[axis] != value(result->strides.at(axis)) && (!skips_ones || (*sizes)[axis] != 1)) return false;
    }
    return true;
  }
  return *strides == dense_strides(*sizes) || compose({*shape, dense_strides(*shape)}, {*sizes, *strides}).has_value();
}

/// The bytes of a storage from a tensor's first element to the end of its last.
struct Extent {
  int64_t begin = 0;
  int64_t end = 0;
};

Extent extent_of(const TensorInfo& info) {
  Dim span = 1;
  for (size_t axis = 0; axis < info.sizes.size(); ++axis) {
    if (info.sizes[axis].traced == 0) return {};
    span += Dim(info.sizes[axis].traced - 1) * info.strides[axis].traced;
  }
  const Dim first = info.offset.traced;
  return {(first * size_of(info.dtype)).constant(), ((first + span) * size_of(info.dtype)).constant()};
}

/// For each tensor of a list, the index of the program input that it aliases, if any.
using Owners = std::vector<std::optional<size_t>>;

/// Adds to `written` the program inputs that the block writes to. `given` has the owners of the block's last inputs,
/// and the result has the owners of its outputs.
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
    for (const size_t place : written_arguments(operation)) {
      if (const std::optional<size_t> input = owner(operation.arguments.at(place))) written.insert(*input);
    }
    for (size_t i = 0; i < results.size(); ++i) {
      const std::optional<OperandPlace> viewed = viewed_operand(operation, i, block);
      if (viewed) results[i] = owner(operand_at(operation, *viewed));
      if (writes_in_place(operation)) results[i] = owner(operation.arguments.at(0));
      owner(operation.results[i]) = results[i];
    }
  }
  Owners results;
  for (const Argument& output : block.outputs) results.push_back(owner(output));
  return results;
}

}  // namespace

std::string entry_of(std::string_view target) { return aten::functional_form(target).value_or(std::string(target)); }

bool is_one_of(const Operation& operation, std::string_view names) {
  constexpr std::string_view kNamespace = "aten.";
  const std::string entry = entry_of(operation.target);
  if (!entry.starts_with(kNamespace)) return false;
  const std::string_view name = std::string_view(entry).substr(kNamespace.size());
  return std::ranges::count(aten::split_at_commas(names), name.substr(0, name.find('.'))) > 0;
}

bool writes_in_place(const Operation& operation) {
  const std::optional<std::string> functional = aten::functional_form(operation.target);
  return functional && aten::sharing_of(*functional) == Sharing::kNever;
}

std::vector<size_t> written_arguments(const Operation& operation) {
  if (updates_statistics(operation)) return {kStatistics.begin(), kStatistics.end()};
  return writes_in_place(operation) ? std::vector<size_t>{0} : std::vector<size_t>();
}

const Argument& operand_at(const Operation& operation, const OperandPlace& place) {
  const Argument& whole = operation.arguments.at(place.argument);
  return place.item ? std::get<Argument::List>(whole.value).at(*place.item) : whole;
}

std::optional<OperandPlace> viewed_operand(const Operation& operation, size_t index, const Block& block,
                                           const SizeValue& value) {
  return views_first_argument(operation, index, block, value) ? OperandPlace() : viewed_item(operation, index);
}

bool may_be_view(const Operation& operation, const Block& block) {
  return views_first_argument(operation, 0, block, [](const Size& /*size*/) { return -1; });
}

bool overlap(const Weight& a, const Weight& b) {
  const Extent first = extent_of(a.info);
  const Extent second = extent_of(b.info);
  if (first.begin >= second.end || second.begin >= first.end) return false;
  if (a.storage.view.data() == b.storage.view.data()) return true;
  // An archive duplicates a storage that is viewed in two dtypes, or from both inside and outside the state dict. The
  // sign of that is two storages with equal bytes, of which a weight uses only a part.
  const int64_t used = std::min(first.end - first.begin, second.end - second.begin);
  return used < std::ssize(a.storage.view) && a.storage.view == b.storage.view;
}

std::optional<Bytes> dense_elements(const Weight& weight) {
  const auto shape = values_of(weight.info.sizes, &Size::traced);
  const auto strides = values_of(weight.info.strides, &Size::traced);
  if (!shape || !strides || !is_reshape({*shape, *strides}, numel(*shape))) return std::nullopt;
  const auto [begin, end] = extent_of(weight.info);
  if (begin < 0 || end > std::ssize(weight.storage.view)) return std::nullopt;
  return weight.storage.part(weight.storage.view.substr(begin, end - begin));
}

std::set<size_t> updated_inputs(const Program& program, Input::Kind kind) {
  std::set<size_t> written;
  Owners owners(program.inputs.size());
  for (size_t i = 0; i < owners.size(); ++i) {
    if (program.inputs[i].kind == kind) owners[i] = i;
    if (owners[i] && program.inputs[i].update) written.insert(i);
  }
  find_writes(program.main, owners, written);
  return written;
}

}  // namespace fusee::pt2
