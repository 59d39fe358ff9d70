#include "graph/view.h"

#include <algorithm>
#include <cmath>

namespace fusee {

Dim source_position(const op::View& view, const Dim& position) {
  // Adjacent axes that step through the operand like a single axis are merged, which saves a division.
  Shape shape;
  std::vector<Dim> strides;
  for (size_t axis = 0; axis < view.shape.size(); ++axis) {
    if (view.shape[axis] == 1) continue;
    if (!shape.empty() && strides.back() == view.strides[axis] * view.shape[axis]) {
      shape.back() *= view.shape[axis];
      strides.back() = view.strides[axis];
    } else {
      shape.push_back(view.shape[axis]);
      strides.push_back(view.strides[axis]);
    }
  }
  if (shape.size() == 1) return view.offset + position * strides[0];
  const std::vector<Dim> index = unflatten(position, shape);
  Dim source = view.offset;
  for (size_t axis = 0; axis < shape.size(); ++axis) source += index[axis] * strides[axis];
  return source;
}

bool is_reshape(const op::View& view, const Dim& operand_numel) {
  Dim stride = 1;
  for (size_t axis = view.shape.size(); axis-- > 0;) {
    if (view.shape[axis] != 1 && view.strides[axis] != stride) return false;
    stride *= view.shape[axis];
  }
  return view.offset == 0 && stride == operand_numel;
}

std::optional<op::View> compose(const op::View& outer, const op::View& inner) {
  const int rank = static_cast<int>(outer.shape.size());
  Dim position = outer.offset;
  for (int axis = 0; axis < rank; ++axis) position += Dim::index(axis, outer.shape[axis]) * outer.strides[axis];
  op::View result{outer.shape, {}, without_promises(source_position(inner, position))};
  for (int axis = 0; axis < rank; ++axis) {
    const std::optional<Dim> stride = stride_along(result.offset, axis);
    if (!stride) return std::nullopt;
    result.strides.push_back(*stride);
    result.offset = substitute_index(result.offset, axis, 0);
  }
  return result;
}

double nominal(const Dim& dim) {
  const auto value = [](const Atom& atom) {
    constexpr double kSymbolValue = 1'000'003;
    switch (atom.kind) {
      case Atom::Kind::kFloorDiv: return std::floor(nominal(atom.a) / nominal(atom.b));
      case Atom::Kind::kMin: return std::min(nominal(atom.a), nominal(atom.b));
      case Atom::Kind::kMax: return std::max(nominal(atom.a), nominal(atom.b));
      case Atom::Kind::kWithin: return nominal(atom.a);
      default: return kSymbolValue;
    }
  };
  auto sum = static_cast<double>(dim.offset());
  for (const Term& term : dim.terms()) {
    auto product = static_cast<double>(term.coefficient);
    for (const AtomPtr& factor : term.factors) product *= value(*factor);
    sum += product;
  }
  // An overflow or a zero divisor can give NaN, which would break sorting.
  return std::isnan(sum) ? 0 : sum;
}

}  // namespace fusee
