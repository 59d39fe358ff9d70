// The pass that merges views, folds constants, drops identities and moves work before broadcasts.
#include <algorithm>
#include <array>

#include "graph/scalar.h"
#include "passes/passes.h"
#include "passes/rewrite.h"

namespace fusee {
namespace {

/// `op` gives its other operand when the operand at `position` is `value`.
struct Neutral {
  ScalarOp op;
  int position;
  double value;
};

// For floats the sign of the zero matters: x + 0.0 turns -0.0 into 0.0.
constexpr auto kNeutrals = std::to_array<Neutral>({
    {ScalarOp::kAdd, 0, -0.0},
    {ScalarOp::kAdd, 1, -0.0},
    {ScalarOp::kSub, 1, 0.0},
    {ScalarOp::kMul, 0, 1},
    {ScalarOp::kMul, 1, 1},
    {ScalarOp::kDiv, 1, 1},
    {ScalarOp::kOr, 0, 0},
    {ScalarOp::kOr, 1, 0},
    {ScalarOp::kAnd, 0, -1},
    {ScalarOp::kAnd, 1, -1},
});

bool holds_only(Value x, double value) {
  const std::optional<Scalar> held = constant_value(x);
  if (!held) return false;
  const Scalar expected = is_float(x.dtype()) ? Scalar(value) : Scalar(static_cast<int64_t>(value));
  return bits_of(*held) == bits_of(convert(expected, x.dtype()));
}

Value filled(const Site& site, Scalar value) {
  return broadcast_to(constant(site.builder, site.node.type.dtype, value), site.node.type.shape);
}

Value fold_constants(const Site& site, ScalarOp op) {
  // Kernels approximate these functions in their own way, and a result must not depend on whether it was folded.
  if (op >= ScalarOp::kExp) return {};
  std::vector<Scalar> values;
  for (const Value& operand : site.operands) {
    const std::optional<Scalar> value = constant_value(operand);
    if (!value) return {};
    values.push_back(*value);
  }
  if (can_fault(op, site.node.type.dtype) && holds_only(site.operands[1], 0)) return {};
  return filled(site, apply(op, site.operands.back().dtype(), site.node.type.dtype, values));
}

Value drop_identity(const Site& site, ScalarOp op) {
  const std::vector<Value>& x = site.operands;
  if (op == ScalarOp::kCast && x[0].dtype() == site.node.type.dtype) return x[0];
  if (op == ScalarOp::kSelect && constant_value(x[0])) return holds_only(x[0], 0) ? x[2] : x[1];
  if ((op == ScalarOp::kNeg || op == ScalarOp::kNot) && x[0].node().is(op)) return x[0].operand(0);
  for (const Neutral& neutral : kNeutrals) {
    if (neutral.op == op && holds_only(x[neutral.position], neutral.value)) return x[1 - neutral.position];
  }
  return {};
}

/// Along an axis on which every operand repeats, computes once and repeats the result.
Value compute_before_broadcast(const Site& site, ScalarOp op) {
  // An empty broadcast must not fault.
  if (can_fault(op, site.node.type.dtype)) return {};
  if (!std::ranges::all_of(site.operands, [](Value x) { return x.node().is<op::View>(); })) return {};
  Shape shape = site.node.type.shape;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    const auto repeats = [&](Value x) {
      // What is viewed may have no element to read where the axis is empty.
      return x.node().as<op::View>()->strides[axis] == 0 &&
             (shape[axis].is_constant() || provably_le(1, x.operand(0).type().numel()) ||
              numel(x.shape()) == x.operand(0).type().numel() * shape[axis]);
    };
    if (std::ranges::all_of(site.operands, repeats)) shape[axis] = 1;
  }
  if (shape == site.node.type.shape) return {};
  std::vector<Value> operands;
  for (const Value& x : site.operands) {
    op::View once = as_view(x);
    once.shape = shape;
    operands.push_back(view(x.operand(0), std::move(once)));
  }
  return broadcast_to(site.builder.add(site.node.op, operands), site.node.type.shape);
}

Value drop_empty_pieces(const Site& site, int axis) {
  std::vector<Value> pieces = site.operands;
  std::erase_if(pieces, [&](Value piece) { return piece.size(axis) == 0; });
  return concat(pieces, axis);
}

/// Turns a capture of a view into a view of a capture, so that the passes can see the view.
Value capture_under_view(Value x, Value loop) {
  const auto* strided = x.node().as<op::View>();
  return strided ? view(x.builder().add(op::Capture{}, {x.operand(0), loop}), *strided) : Value();
}

Value simplified(const Site& site) {
  const Node& node = site.node;
  if (node.is<op::Capture>()) return capture_under_view(site.operands[0], site.operands[1]);
  if (node.is<op::Parameter>() || node.is(ScalarOp::kCopy) || is_control(node.op)) return {};
  if (node.type.numel() == 0) return filled(site, int64_t{0});
  if (const auto* elementwise = node.as<op::Elementwise>()) {
    for (const auto rule : {fold_constants, drop_identity, compute_before_broadcast}) {
      if (const Value result = rule(site, elementwise->op)) return result;
    }
  }
  if (const auto* joined = node.as<op::Concat>()) return drop_empty_pieces(site, joined->axis);
  if (node.is<op::Pad>() && site.operands[0].shape() == node.type.shape) return site.operands[0];
  if (node.is<op::View>() && site.operands[0].node().is<op::View>()) {
    if (const std::optional<Scalar> value = constant_value(site.operands[0])) return filled(site, *value);
  }
  return {};
}

}  // namespace

Graph simplify(const Graph& graph) { return rewrite(graph, simplified); }

}  // namespace fusee
