// The ops that are not in the ATen importer's table, because they give numbers or nothing, or depend on the layout of
// memory.
#include "import/pt2/operations.h"

#include "import/aten/sizes.h"
#include "import/pt2/assertions.h"
#include "import/pt2/sharing.h"

namespace fusee::pt2 {
namespace {

Item operand(Translation& t, const Operation& operation, const Scope& scope, size_t i) {
  return t.item(operation.arguments.at(i), scope);
}

Value tensor_at(Translation& t, const Operation& operation, const Scope& scope, size_t i) {
  return t.tensor(operand(t, operation, scope, i));
}

Dim size_of(Translation& t, const Item& item) {
  const aten::Argument resolved = t.resolve(Translation::number(item));
  require(std::holds_alternative<Dim>(resolved.value), "a size is no integer");
  return std::get<Dim>(resolved.value);
}

Items nothing(Translation& /*t*/, const Operation& operation, const Scope& /*scope*/) {
  return Items(operation.results.size());
}

Items itself(Translation& t, const Operation& operation, const Scope& scope) {
  return {operand(t, operation, scope, 0)};
}

Items arithmetic(Translation& t, const Operation& operation, const Scope& scope) {
  std::vector<Number> operands;
  for_each_argument(
      operation, [&](const Argument& argument) { operands.push_back(Translation::number(t.item(argument, scope))); });
  return {{calculate(t.builder(), operation.target, operands)}};
}

Items axis_size(Translation& t, const Operation& operation, const Scope& scope) {
  const Value x = tensor_at(t, operation, scope, 0);
  const int64_t axis = Assumptions::fix(size_of(t, operand(t, operation, scope, 1)));
  require(axis >= -x.rank() && axis < x.rank(), "a tensor of rank {} has no axis {}", x.rank(), axis);
  return {{Number(x.size(static_cast<int>(axis)))}};
}

Items element_count(Translation& t, const Operation& operation, const Scope& scope) {
  return {{Number(tensor_at(t, operation, scope, 0).type().numel())}};
}

Items only_element(Translation& t, const Operation& operation, const Scope& scope) {
  const Value x = tensor_at(t, operation, scope, 0);
  require(Assumptions::fix(x.type().numel()) == 1, "the tensor does not have one element");
  const DType dtype = is_float(x.dtype()) ? DType::kF64 : is_integer(x.dtype()) ? DType::kI64 : DType::kBool;
  return {{Number(cast(reshape(x, {}), dtype))}};
}

/// The strides refer to eager's memory layout, which is known only if the operand is dense and starts at offset 0.
Items as_strided(Translation& t, const Operation& operation, const Scope& scope) {
  Item self = operand(t, operation, scope, 0);
  const Value x = t.tensor(self);
  const std::optional<Shape> strides = self.info ? t.sizes(self.info->strides) : std::nullopt;
  require<Unsupported>(strides && self.info->offset.traced == 0 && aten::in_memory_order(x, *strides),
                       "its operand does not fill its memory");
  op::View place;
  for (const int i : {1, 2}) {
    const auto* list = std::get_if<Argument::List>(&operation.arguments.at(i).value);
    require(list != nullptr, "its sizes or strides are no list");
    for (const Argument& each : *list)
      (i == 1 ? place.shape : place.strides).push_back(size_of(t, t.item(each, scope)));
  }
  if (operation.arguments.size() > 3 && operand(t, operation, scope, 3).is_number())
    place.offset = size_of(t, operand(t, operation, scope, 3));
  const auto replay = [place, order = *strides](Value base) { return view(aten::in_memory_order(base, order), place); };
  self.content = t.aliases().add_view(std::get<aten::Aliases::Id>(self.content), replay(x), replay);
  return {self};
}

const std::map<std::string_view, Importer> kImporters{
    {"aten.sym_size.int", axis_size},
    {"aten.sym_numel.default", element_count},
    {"aten.item.default", only_element},
    {"aten._local_scalar_dense.default", only_element},
    // This op checks a dtype, a device or a layout, which tracing has already settled.
    {"aten._assert_tensor_metadata.default", nothing},
    {"aten.requires_grad_.default", itself},
    {"aten.as_strided.default", as_strided},
};

}  // namespace

Importer find_importer(std::string_view target) {
  if (const auto found = kImporters.find(target); found != kImporters.end()) return found->second;
  if (const Importer assertion = find_assertion(target)) return assertion;
  if (aten::sharing_of(entry_of(target))) return import_aten;
  const bool is_python =
      target.starts_with("_operator.") || target.starts_with("math.") || target.starts_with("torch.");
  return is_python && is_function(target) ? arithmetic : find_control(target);
}

}  // namespace fusee::pt2
