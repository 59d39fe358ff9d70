#include "graph/value.h"

#include <algorithm>
#include <numeric>

#include "graph/scalar.h"
#include "graph/view.h"
#include "support/error.h"

namespace fusee {
namespace {

op::View whole(Value x) { return {x.shape(), dense_strides(x.shape())}; }

void require_axis(Value x, int axis) {
  require(axis >= 0 && axis < x.rank(), "a tensor of rank {} has no axis {}", x.rank(), axis);
}

Value widened(Value x) { return is_half(x.dtype()) ? cast(x, DType::kF32) : x; }

std::vector<Value> broadcast_together(std::span<const Value> values) {
  Shape shape;
  for (const Value& value : values) shape = broadcast_shapes(shape, value.shape());
  std::vector<Value> results;
  for (const Value& value : values) results.push_back(broadcast_to(value, shape));
  return results;
}

}  // namespace

Value constant(Builder& builder, DType dtype, Scalar value) {
  return builder.add(op::Constant{dtype, convert(value, dtype)});
}

Value constant_like(Value like, Scalar value) {
  return broadcast_to(constant(like.builder(), like.dtype(), value), like.shape());
}

std::optional<Scalar> constant_value(Value x) {
  while (x.node().is<op::View>()) x = x.operand(0);
  const auto* constant = x.node().as<op::Constant>();
  return constant ? std::optional(constant->value) : std::nullopt;
}

Value iota(Builder& builder, const Dim& size, const Dim& start, const Dim& step) {
  return builder.add(op::Iota{size, start, step});
}

Value size_value(Builder& builder, const Dim& size) {
  return size.is_constant() ? constant(builder, DType::kI64, size.constant()) : reshape(iota(builder, 1, size), {});
}

Value view(Value x, op::View view) {
  require(view.shape.size() == view.strides.size(), "view: each axis needs one stride");
  for (size_t axis = 0; axis < view.shape.size(); ++axis) {
    if (view.shape[axis] == 1) view.strides[axis] = 0;
  }
  while (const auto* inner = x.node().as<op::View>()) {
    if (view.shape == x.shape() && is_reshape(view, x.type().numel())) return x;
    std::optional<op::View> merged = compose(view, *inner);
    if (!merged) break;
    view = std::move(*merged);
    x = x.operand(0);
  }
  if (view.shape == x.shape() && is_reshape(view, x.type().numel())) return x;
  return x.builder().add(std::move(view), {x});
}

Value reshape(Value x, Shape shape) {
  const Dim difference = numel(shape) - x.type().numel();
  if (difference.is_constant() && difference != 0) {
    fail("cannot reshape {} to {}", to_string(x.shape()), to_string(shape));
  }
  std::vector<Dim> strides = dense_strides(shape);
  return view(x, {std::move(shape), std::move(strides)});
}

Value permute(Value x, const std::vector<int>& order) {
  std::vector<int> axes(x.rank());
  std::iota(axes.begin(), axes.end(), 0);
  require(std::ranges::is_permutation(order, axes), "permute: the order does not list each of {} axes once", x.rank());
  const std::vector<Dim> strides = dense_strides(x.shape());
  op::View result;
  for (const int axis : order) {
    result.shape.push_back(x.size(axis));
    result.strides.push_back(strides[axis]);
  }
  return view(x, std::move(result));
}

Value transpose(Value x, int a, int b) {
  require_axis(x, a);
  require_axis(x, b);
  std::vector<int> order(x.rank());
  std::iota(order.begin(), order.end(), 0);
  std::swap(order[a], order[b]);
  return permute(x, order);
}

Value broadcast_to(Value x, const Shape& shape) {
  if (x.shape() == shape) return x;
  const int added = static_cast<int>(shape.size()) - x.rank();
  const std::vector<Dim> strides = dense_strides(x.shape());
  op::View result{shape, std::vector<Dim>(shape.size())};
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (added < 0 || (x.size(axis) != 1 && x.size(axis) != shape[added + axis])) {
      fail("cannot broadcast {} to {}", to_string(x.shape()), to_string(shape));
    }
    if (x.size(axis) != 1) result.strides[added + axis] = strides[axis];
  }
  return view(x, std::move(result));
}

Shape broadcast_shapes(const Shape& a, const Shape& b) {
  if (a.size() < b.size()) return broadcast_shapes(b, a);
  Shape shape = a;
  for (size_t axis = 0; axis < b.size(); ++axis) {
    Dim& size = shape[a.size() - b.size() + axis];
    if (size == 1) size = b[axis];
    if (b[axis] != 1 && b[axis] != size) fail("the shapes {} and {} do not broadcast", to_string(a), to_string(b));
  }
  return shape;
}

Value slice(Value x, int axis, const Dim& start, const Dim& size, const Dim& step) {
  require_axis(x, axis);
  op::View result = whole(x);
  result.offset = start * result.strides[axis];
  result.shape[axis] = size;
  result.strides[axis] *= step;
  return view(x, std::move(result));
}

std::vector<int> inverse(const std::vector<int>& order) {
  std::vector<int> result(order.size());
  for (int i = 0; i < std::ssize(order); ++i) result[order[i]] = i;
  return result;
}

Value pad(Value x, std::vector<Dim> before, std::vector<Dim> after, Value fill) {
  const Value padded = x.builder().add(op::Pad{std::move(before), std::move(after)}, {x, fill});
  return padded.shape() == x.shape() ? x : padded;
}

Value concat(std::span<const Value> pieces, int axis) {
  require(!pieces.empty(), "concat needs an operand");
  return pieces.size() == 1 ? pieces[0] : pieces[0].builder().add(op::Concat{axis}, pieces);
}

Value gather(Value x, std::span<const Value> indices, bool wrap) {
  std::vector<Value> operands = broadcast_together(indices);
  operands.insert(operands.begin(), x);
  return x.builder().add(op::Gather{wrap}, operands);
}

Value reduce(ReduceKind kind, Value x, std::vector<int> axes) {
  if (axes.empty()) return x;
  std::ranges::sort(axes);
  return cast(x.builder().add(op::Reduce{kind, std::move(axes)}, {widened(x)}), x.dtype());
}

Value scan(ReduceKind kind, Value x, int axis) {
  return cast(x.builder().add(op::Scan{kind, axis}, {widened(x)}), x.dtype());
}

Value elementwise(ScalarOp op, std::vector<Value> operands) {
  const DType dtype = operands.back().dtype();
  const bool widen = is_half(dtype) && !info(op).accepts(dtype);
  if (widen) std::ranges::transform(operands, operands.begin(), widened);
  const Value result = operands[0].builder().add(op::Elementwise{op}, broadcast_together(operands));
  return widen && !info(op).compares() ? cast(result, dtype) : result;
}

Value cast(Value x, DType dtype) {
  return x.dtype() == dtype ? x : x.builder().add(op::Elementwise{ScalarOp::kCast, dtype}, {x});
}

Value Operand::beside(const Operand& other) const {
  if (value_) return value_;
  invariant(static_cast<bool>(other.value_), "a number needs a Value beside it");
  return constant(other.value_.builder(), other.value_.dtype(), number_);
}

Value elementwise(ScalarOp op, const Operand& a, const Operand& b) {
  return elementwise(op, {a.beside(b), b.beside(a)});
}

Value select(Value condition, const Operand& if_true, const Operand& if_false) {
  return elementwise(ScalarOp::kSelect, {condition, if_true.beside(if_false), if_false.beside(if_true)});
}

}  // namespace fusee
