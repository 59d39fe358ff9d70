#include "import/aten/sizes.h"

#include "graph/value.h"
#include "ops/selection.h"
#include "support/error.h"

namespace fusee::aten {

void require_same_size(Builder& builder, const Dim& a, const Dim& b) {
  if (a == b) return;
  const std::vector<std::string> names = names_of(builder.symbols());
  if (is_from_data(a - b, builder.symbols())) {
    return ops::assert_size(builder, min(a - b, b - a),
                            fmt::format("the sizes {} and {} differ", to_string(a, names), to_string(b, names)));
  }
  const std::vector<int64_t> traced = hints_of(builder.symbols());
  require(a.evaluate(traced) == b.evaluate(traced), "the sizes {} and {} differ", to_string(a, names),
          to_string(b, names));
}

Value conform(Value x, const Shape& shape) {
  if (x.shape() == shape) return x;
  require(x.rank() == std::ssize(shape), "the shapes {} and {} differ", to_string(x.shape()), to_string(shape));
  for (int axis = 0; axis < x.rank(); ++axis) require_same_size(x.builder(), x.size(axis), shape[axis]);
  return reshape(x, shape);
}

Value with_size(Value x, int axis, const Dim& size) {
  Shape shape = x.shape();
  shape[axis] = size;
  return conform(x, shape);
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

Shape common_shape(std::span<const Shape> shapes) {
  Shape common;
  for (const Shape& shape : shapes) {
    if (shape.size() > common.size()) common.insert(common.begin(), shape.size() - common.size(), 1);
    for (int back = 1; back <= std::ssize(shape); ++back) {
      if (common.end()[-back] == 1) common.end()[-back] = shape.end()[-back];
    }
  }
  return common;
}

Shape align_together(std::span<Value> values) {
  std::vector<Shape> shapes;
  for (const Value& value : values) shapes.push_back(value.shape());
  Shape shape = common_shape(shapes);
  for (Value& value : values) value = align(value, shape);
  return shape;
}

Value as_vector(Value x) { return reshape(x, {x.type().numel()}); }

Value with_an_axis(Value x) { return x.rank() == 0 ? reshape(x, {1}) : x; }

Dim wrap_index(const Dim& index, const Dim& size) { return index - size * max(min(index, 0), -1); }

}  // namespace fusee::aten
