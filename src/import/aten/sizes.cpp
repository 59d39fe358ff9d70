#include "import/aten/sizes.h"

#include "graph/value.h"
#include "support/error.h"

namespace fusee::aten {

void require_same_size(const Builder& builder, const Dim& a, const Dim& b) {
  if (a == b) return;
  const std::vector<int64_t> traced = hints_of(builder.symbols());
  const std::vector<std::string> names = names_of(builder.symbols());
  require(a.evaluate(traced) == b.evaluate(traced), "the sizes {} and {} differ", to_string(a, names),
          to_string(b, names));
}

Value conform(Value x, const Shape& shape) {
  if (x.shape() == shape) return x;
  require(x.rank() == std::ssize(shape), "the shapes {} and {} differ", to_string(x.shape()), to_string(shape));
  for (int axis = 0; axis < x.rank(); ++axis) require_same_size(x.builder(), x.size(axis), shape[axis]);
  return reshape(x, shape);
}

Value align(Value x, const Shape& shape) {
  if (x.shape() == shape) return x;
  require(x.rank() <= std::ssize(shape), "cannot broadcast {} to {}", to_string(x.shape()), to_string(shape));
  Shape own(shape.end() - x.rank(), shape.end());
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (x.size(axis) == 1) own[axis] = 1;
  }
  return conform(x, own);
}

Value expand(Value x, const Shape& shape) { return broadcast_to(align(x, shape), shape); }

Dim wrap_index(const Dim& index, const Dim& size) { return index - size * max(min(index, 0), -1); }

}  // namespace fusee::aten
