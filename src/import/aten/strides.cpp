// Converts between PyTorch's strided inputs and outputs and the graph's tensors, which are all dense.
#include <algorithm>

#include "import/aten/importer.h"
#include "ops/views.h"
#include "support/error.h"

namespace fusee::aten {
namespace {

/// Rewrites each factor max(1, size) of a stride as size. PyTorch's dense strides have such factors, but the two forms
/// differ only for empty tensors, whose strides do not matter.
Dim assuming_elements(const Dim& stride) {
  Dim sum = stride.offset();
  for (const Term& term : stride.terms()) {
    Dim product = term.coefficient;
    for (const AtomPtr& factor : term.factors) {
      const bool guarded = factor->kind == Atom::Kind::kMax && (factor->a == 1 || factor->b == 1);
      product *= guarded ? factor->a * factor->b : Dim(factor);
    }
    sum += product;
  }
  return sum;
}

/// The axes from outermost to innermost, if the strides are dense in some order. Axes of size 1 keep their places.
std::optional<ops::Axes> memory_order(const Shape& shape, const std::vector<Dim>& strides) {
  require(strides.size() == shape.size(), "a tensor of rank {} has {} strides", shape.size(), strides.size());
  ops::Axes order = ops::axis_range(0, static_cast<int>(shape.size()));
  if (numel(shape) == 0) return order;
  ops::Axes unplaced = order;
  std::erase_if(unplaced, [&](int axis) { return shape[axis] == 1; });
  Dim step = 1;
  for (size_t place = shape.size(); place-- > 0;) {
    if (shape[place] == 1) continue;
    const auto next = std::ranges::find_if(
        unplaced, [&](int axis) { return assuming_elements(strides[axis]) == assuming_elements(step); });
    if (next == unplaced.end()) return std::nullopt;
    order[place] = *next;
    step *= shape[*next];
    unplaced.erase(next);
  }
  return order;
}

}  // namespace

Value strided(const Type& type, const std::vector<Dim>& strides, const std::function<Value(const Type&)>& dense) {
  if (const std::optional<ops::Axes> order = memory_order(type.shape, strides)) {
    Shape stored;
    for (const int axis : *order) stored.push_back(type.shape[axis]);
    return permute(dense({type.dtype, stored}), inverse(*order));
  }
  Dim span = 1;
  for (int axis = 0; axis < type.rank(); ++axis) span += (type.shape[axis] - 1) * strides[axis];
  return view(dense({type.dtype, {max(span, 0)}}), {type.shape, strides});
}

Value in_memory_order(Value value, const std::vector<Dim>& strides) {
  const std::optional<ops::Axes> order = memory_order(value.shape(), strides);
  return order ? permute(value, *order) : Value();
}

Value import_input(Builder& builder, std::string name, const Type& type, const std::vector<Dim>& strides, bool frozen) {
  builder.set_origin({});
  return strided(type, strides, [&](const Type& dense) { return builder.parameter(std::move(name), dense, frozen); });
}

void export_output(std::string name, Value value, const std::vector<Dim>& strides) {
  const Value stored = in_memory_order(value, strides);
  if (!stored) {
    fail<Unsupported>("the output {} of shape {} has strides {}, which are not dense", name, to_string(value.shape()),
                      to_string(strides));
  }
  value.builder().output(std::move(name), stored);
}

}  // namespace fusee::aten
