// The ops that are not in the ATen importer's table, because they give numbers or nothing, or depend on values or on
// the layout of memory.
#include "import/pt2/operations.h"

#include <array>

#include "import/aten/sizes.h"
#include "import/pt2/assertions.h"
#include "import/pt2/sharing.h"
#include "ops/indexing.h"
#include "ops/math.h"
#include "ops/selection.h"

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

Value flat(Value x) { return reshape(x, {x.type().numel()}); }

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

/// The indices of the first operand's nonzero elements, with one row for each axis.
Value true_coordinates(Translation& t, const Operation& operation, const Scope& scope) {
  const Value x = tensor_at(t, operation, scope, 0);
  return ops::coordinates(t.draft().true_positions(x), x.shape());
}

Items nonzero(Translation& t, const Operation& operation, const Scope& scope) {
  return {t.add(transpose(true_coordinates(t, operation, scope), 0, 1))};
}

Items nonzero_by_axis(Translation& t, const Operation& operation, const Scope& scope) {
  const Value rows = true_coordinates(t, operation, scope);
  Items results;
  for (int64_t axis = 0; axis < rows.size(0).constant(); ++axis)
    results.push_back(t.add(flat(slice(rows, 0, axis, 1))));
  return results;
}

Items masked_select(Translation& t, const Operation& operation, const Scope& scope) {
  std::array both{tensor_at(t, operation, scope, 0), tensor_at(t, operation, scope, 1)};
  const Shape shape = aten::align_together(both);
  return {
      t.add(ops::take(flat(broadcast_to(both[0], shape)), 0, t.draft().true_positions(broadcast_to(both[1], shape))))};
}

/// The flag or integer that is argument `i`, or has this name.
int64_t option(const Operation& operation, size_t i, std::string_view name, int64_t otherwise) {
  const Argument* given = i < operation.arguments.size() ? &operation.arguments[i] : nullptr;
  for (const auto& [keyword, argument] : operation.keywords) given = keyword == name ? &argument : given;
  if (const bool* flag = given ? std::get_if<bool>(&given->value) : nullptr) return *flag ? 1 : 0;
  const int64_t* number = given ? std::get_if<int64_t>(&given->value) : nullptr;
  return number ? *number : otherwise;
}

/// The distinct elements, always sorted, as eager has them on a CPU. The other two results are empty unless asked for.
Items unique(Translation& t, const Operation& operation, const Scope& scope) {
  const Value x = tensor_at(t, operation, scope, 0);
  const ops::Values found = t.draft().select({flat(x)}, [](const ops::Values& elements) {
    const ops::Distinct distinct = ops::distinct_rows(elements[0], {.joins_nans = false});
    return ops::Values{distinct.firsts, distinct.inverse, distinct.counts};
  });
  const Value none = iota(t.builder(), 0);
  return {t.add(ops::take(flat(x), 0, found[0])),
          t.add(option(operation, 2, "return_inverse", 0) != 0 ? reshape(found[1], x.shape()) : none),
          t.add(option(operation, 3, "return_counts", 0) != 0 ? found[2] : none)};
}

Items suppress_overlaps(Translation& t, const Operation& operation, const Scope& scope) {
  const Value scores = ops::widen(tensor_at(t, operation, scope, 1));
  require(scores.rank() == 1, "the scores are no vector");
  const Value boxes = ops::unsqueeze(aten::conform(ops::widen(tensor_at(t, operation, scope, 0)), {scores.size(0), 4}), 0);
  const Value limit = cast(t.value(operand(t, operation, scope, 2)), DType::kF64);
  const Value rows = t.draft().select({boxes, reshape(scores, {1, 1, scores.size(0)}), limit}, [](const ops::Values& x) {
    const ops::Suppression limits{size_value(x[0].builder(), INT64_MAX), x[2]};
    return ops::Values{ops::suppress_overlaps(slice(x[0], 2, 0, 2), slice(x[0], 2, 2, 2), x[1], limits)};
  })[0];
  return {t.add(stored(flat(slice(rows, 1, 2, 1))))};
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
    {"aten.nonzero.default", nonzero},
    {"aten.nonzero_numpy.default", nonzero_by_axis},
    {"aten.where.default", nonzero_by_axis},
    {"aten.masked_select.default", masked_select},
    {"aten._unique2.default", unique},
    {"torchvision.nms.default", suppress_overlaps},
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
