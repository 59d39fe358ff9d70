// The steps of a random graph that each add one kind of node.
#include <algorithm>
#include <cmath>

#include "support/error.h"
#include "testing/generator.h"

namespace fusee::test {

using enum ScalarOp;

namespace {

constexpr auto kReduceKinds = {ReduceKind::kSum, ReduceKind::kSum, ReduceKind::kProd, ReduceKind::kMin,
                               ReduceKind::kMax};

Bounded widened(const Bounded& x) { return is_half(x.dtype()) ? cast(x, DType::kF32) : x; }

}  // namespace

Bounded Generator::elementwise_step() {
  const Bounded x = any_value();
  const DType computed = is_half(x.dtype()) ? DType::kF32 : x.dtype();
  ScalarOpInfo scalar = random_.pick(scalar_ops());
  while (scalar.names_dtype() || !scalar.accepts(computed)) scalar = random_.pick(scalar_ops());
  const ScalarOp op = scalar.op;

  if (op == kCopy || op == kNeg || op == kAbs) return x.as(elementwise(op, {x.value}));
  if (op == kSelect) {
    std::vector sides{x, operand(x.value.type())};
    harmonize(sides);
    return mixture(select(operand({DType::kBool, x.shape()}).value, sides[0].value, sides[1].value), sides);
  }
  if (op >= kExp || (!x.exact() && (op == kSqrt || op == kDiv))) {
    std::vector operands{widened(x)};
    if (scalar.arity == 2) operands.push_back(operand({computed, x.shape()}));
    return smooth(op, operands);
  }
  return exact_elementwise(op, x.exact() ? x : any_parameter(x.value.type()));
}

Bounded Generator::exact_elementwise(ScalarOp op, const Bounded& x) {
  if (op >= kFloor && op <= kRound) return {elementwise(op, {x.value}), x.bound + 1, 0, true};
  if (info(op).arity == 1) return {elementwise(op, {x.value})};
  Bounded y = random_.chance(0.7) ? exact_operand(x.value.type())
                                  : Bounded{constant(builder_, x.dtype(), random_.pick(awkward_values(x.dtype())))};
  if (can_fault(op, x.dtype())) y.value = select(equal(y.value, 0), 3, y.value);
  if (op == kCopySign) y = tame(y, 4);  // The sign of a NaN is not specified.
  const bool swap = op != kDiv && op != kRem && op != kCheck && op != kCopySign && random_.chance(0.3);
  return {swap ? elementwise(op, y.value, x.value) : elementwise(op, x.value, y.value)};
}

Bounded Generator::arithmetic_step() {
  const Bounded x = any_value();
  if (x.dtype() == DType::kBool) return cast(x, DType::kF32);
  const Bounded y =
      random_.chance(0.7) ? operand(x.value.type()) : number(x, random_.pick({0.0, -0.0, 1.0, -1.0, 0.3, 2.0}));
  return arithmetic(random_.pick({kAdd, kAdd, kSub, kMul, kMul, kMin, kMax}), x, y);
}

Bounded Generator::cast_step() {
  const Bounded x = any_value();
  const DType dtype = random_.pick(kDTypes);
  return cast(x, can_cast(x, dtype) ? dtype : DType::kF64);
}

Bounded Generator::iota_step() {
  const Bounded x = any_value(1);
  const int axis = random_.below(x.value.rank());
  const Dim start = random_.chance(0.5) ? Dim(0) : any_size();
  const Value numbers = iota(builder_, x.shape()[axis], start, random_.pick({1, 1, -1, 3}));
  op::View spread{x.shape(), std::vector<Dim>(x.shape().size())};
  spread.strides[axis] = 1;
  const Bounded positions = cast(view({numbers}, spread), x.dtype());
  return x.dtype() == DType::kBool ? positions : arithmetic(kAdd, x, positions);
}

Bounded Generator::view_step() {
  const Bounded x = any_value();
  const std::vector<Dim> strides = dense_strides(x.shape());
  std::vector<int> order = random_.permutation(x.value.rank());
  if (random_.chance(0.5)) std::ranges::sort(order);
  op::View result;
  const auto add_axis = [&](const Dim& size, const Dim& stride) {
    result.shape.push_back(size);
    result.strides.push_back(stride);
  };
  for (const int axis : order) {
    const Dim& size = x.shape()[axis];
    const Dim& stride = strides[axis];
    const int64_t amount = random_.between(1, 3);
    switch (random_.below(10)) {
      case 0:  // Flipped.
        result.offset += (size - 1) * stride;
        add_axis(size, -stride);
        break;
      case 1: add_axis(ceil_div(size, amount + 1), stride * (amount + 1)); break;
      case 2:  // Cut at the front, at the back or both.
        result.offset += random_.between(0, amount) * stride;
        add_axis(max(size - amount, 0), stride);
        break;
      case 3:  // Overlapping windows.
        add_axis(max(size - amount, 0), stride);
        add_axis(amount + 1, stride);
        break;
      case 4:  // One element, where there is sure to be one.
        if (provably_le(1, size)) {
          result.offset += floor_div(size, amount + 1) * stride;
        } else {
          add_axis(size, stride);
        }
        break;
      default: add_axis(size, stride);
    }
  }
  if (random_.chance(0.25)) {
    const int axis = random_.below(std::ssize(result.shape) + 1);
    result.shape.insert(result.shape.begin() + axis, any_size());
    result.strides.insert(result.strides.begin() + axis, 0);
  }
  return view(x, std::move(result));
}

Bounded Generator::reshape_step() {
  const Bounded x = random_.chance(0.5) ? view_step() : any_value();
  Dim rest = x.value.type().numel();
  Shape shape;
  for (int tries = 0; tries < 4; ++tries) {
    const Dim size = x.value.rank() > 0 && random_.chance(0.5) ? random_.pick(x.shape()) : Dim(random_.between(1, 4));
    if (const std::optional<Dim> quotient = exact_div(rest, size);
        quotient && provably_le(0, *quotient) && random_.chance(0.6)) {
      shape.push_back(size);
      rest = *quotient;
    }
  }
  shape.insert(shape.begin() + random_.below(std::ssize(shape) + 1), rest);
  return view(x, {shape, dense_strides(shape)});
}

Bounded Generator::pad_step() {
  const Bounded x = any_value(1);
  const auto amounts = [&] {
    std::vector<Dim> result;
    for (int axis = 0; axis < x.value.rank(); ++axis) {
      result.push_back(random_.chance(0.1) ? any_size() : Dim(random_.pick({0, 0, 0, 1, 2, 3})));
    }
    return result;
  };
  std::vector<Dim> before = amounts();
  return padded(x, std::move(before), amounts());
}

Bounded Generator::padded(const Bounded& x, std::vector<Dim> before, std::vector<Dim> after) {
  std::vector parts{
      x, random_.chance(0.3) ? operand({x.dtype(), {}}) : number(x, random_.pick({0.0, 0.0, 2.0, -kUnbounded}))};
  harmonize(parts);
  return mixture(builder_.add(op::Pad{std::move(before), std::move(after)}, {parts[0].value, parts[1].value}), parts);
}

Bounded Generator::concat_step() {
  const Bounded x = any_value(1);
  const int axis = random_.below(x.value.rank());
  const int64_t count = random_.chance(0.15) ? random_.between(9, 40) : random_.between(1, 4);
  std::vector pieces{x};
  for (Type type = x.value.type(); std::ssize(pieces) < count;) {
    type.shape[axis] = count > 4 ? Dim(random_.between(0, 3)) : any_size();
    const Bounded piece = fits(type.shape) && random_.chance(0.8) ? operand(type) : random_.pick(pieces);
    pieces.insert(pieces.begin() + random_.below(std::ssize(pieces) + 1), piece);
  }
  harmonize(pieces);
  std::vector<Value> values;
  for (const Bounded& piece : pieces) values.push_back(piece.value);
  return mixture(builder_.add(op::Concat{axis}, values), pieces);
}

Bounded Generator::gather_step() {
  Bounded x = any_value(1);
  const int indexed = random_.chance(0.6) ? 1 : 1 + random_.below(x.value.rank());
  // No index into an empty axis is valid.
  std::vector<Dim> after(x.value.rank());
  for (int axis = 0; axis < indexed; ++axis) after[axis] = provably_le(1, x.shape()[axis]) ? 0 : 1;
  if (std::ranges::count(after, Dim(1)) > 0) x = padded(x, std::vector<Dim>(after.size()), after);

  const bool wrap = random_.chance(0.5);
  const Type type{DType::kI64, any_shape(random_.below(3), 8)};
  std::vector<Value> indices;
  for (int axis = 0; axis < indexed; ++axis) {
    const Dim& size = x.shape()[axis];
    if (random_.chance(0.6)) {
      indices.push_back(parameter(type, {InputRule::Kind::kIndex, wrap ? -size : 0, size}, random_.chance(0.2)).value);
    } else {
      const Value remainder = elementwise(kRem, operand(type).value, size_value(builder_, size));
      indices.push_back(wrap ? remainder : abs(remainder));
    }
  }
  return x.as(gather(x.value, indices, wrap));
}

Bounded Generator::reduce_step() {
  const Bounded x = widened(any_value(1));
  const std::vector<int> axes = any_axes(x.value.rank());
  double count = 1;
  for (const int axis : axes) count *= largest(x.shape()[axis]);
  return reduce(random_.pick(kReduceKinds), x, axes, count);
}

Bounded Generator::scan_step() {
  const Bounded x = widened(any_value(1));
  const int axis = random_.below(x.value.rank());
  return scan(random_.pick(kReduceKinds), x, axis, largest(x.shape()[axis]));
}

Bounded Generator::scatter_step() {
  const Shape sizes = any_shape(3, 4);
  const Dim length = sizes[1] + 1;  // No index into an empty axis is valid.
  const Dim count = random_.chance(0.5) ? sizes[1] : Dim(random_.between(0, 3));
  const DType dtype = any_dtype();
  // A sum of floats would need an error of its own, and the order that it pins is the same for integers.
  const bool combine = !is_float(dtype) && random_.chance(0.6);
  std::vector parts{operand({dtype, {sizes[0], length, sizes[2]}}), operand({dtype, {sizes[0], count, sizes[2]}})};
  // A scatter into a constant computes its other operands.
  if (random_.chance(0.5)) parts[0] = {broadcast_to(constant(builder_, dtype, int64_t{1}), parts[0].shape())};
  harmonize(parts);
  const Type type{DType::kI64, {sizes[0], count, random_.chance(0.5) ? sizes[2] : 1}};
  const Value index = parameter(type, {InputRule::Kind::kIndex, -length, length}, random_.chance(0.2)).value;
  const op::Scatter scatter{combine, combine ? random_.pick(kReduceKinds) : ReduceKind::kSum};
  const Value result = builder_.add(scatter, {parts[0].value, index, parts[1].value});
  return combine ? Bounded{result} : mixture(result, parts);
}

Bounded Generator::sort_step() {
  const Bounded x = widened(any_value(1));
  return {builder_.add(op::Sort{random_.chance(0.5)}, {(x.exact() ? x : exact_operand(x.value.type())).value})};
}

Bounded Generator::call_step() {
  if (caller_ && caller_->caller_) return any_value();
  Generator callee(graph_, random_, builder_.symbols(), most_elements_);
  callee.caller_ = this;
  callee.values_.push_back(callee.bind(any_value()));
  const int64_t steps = random_.between(1, 3);
  const std::vector<Bounded> results = callee.generate("callee", steps);
  const Graph& function = graph_.module.functions.back();
  const int index = static_cast<int>(graph_.module.functions.size()) - 1;
  for (int i = 0; i < std::ssize(results); ++i) {
    const op::Call call{index, i, function[function.outputs[i].node].type};
    values_.push_back(results[i].as(builder_.add(call, callee.arguments_)));
  }
  return values_.back();
}

}  // namespace fusee::test
