#include "ops/pull_back.h"

#include <algorithm>
#include <map>
#include <unordered_map>

#include "graph/view.h"
#include "ops/indexing.h"
#include "ops/math.h"
#include "ops/reductions.h"
#include "support/error.h"

namespace fusee::ops {
namespace {

/// The gradient for each operand of a node. An empty Value means that the operand has none.
using Shares = std::vector<Value>;

/// Adds each element of the gradient to the place in x that the view reads it from.
Value through_view(Value x, op::View place, Value gradient) {
  Axes repeated;
  for (int axis = 0; axis < gradient.rank(); ++axis) {
    if (place.strides[axis] != 0 || place.shape[axis] == 1) continue;
    repeated.push_back(axis);
    place.shape[axis] = 1;
  }
  gradient = sum(gradient, repeated);
  if (numel(place.shape) == 0) return constant_like(x, 0);

  Axes order = axis_range(0, gradient.rank());
  std::ranges::stable_sort(order, std::greater(), [&](int axis) { return nominal(place.strides[axis]); });
  op::View sorted{{}, {}, place.offset};
  for (const int axis : order) {
    if (place.shape[axis] == 1) continue;
    sorted.shape.push_back(place.shape[axis]);
    sorted.strides.push_back(place.strides[axis]);
  }
  gradient = permute(gradient, order);
  if (is_reshape(sorted, x.type().numel())) return reshape(gradient, x.shape());

  // Outer axes that step through all of x share one list of places.
  Dim outer = 1;
  Dim length = x.type().numel();
  while (!sorted.shape.empty() && sorted.shape[0] * sorted.strides[0] == length) {
    outer *= sorted.shape[0];
    length = sorted.strides[0];
    sorted.shape.erase(sorted.shape.begin());
    sorted.strides.erase(sorted.strides.begin());
  }
  const Value zeros = reshape(constant_like(x, 0), {outer, length});
  return reshape(put_slices(zeros, 1, view(iota(x.builder(), length), sorted), gradient, ReduceKind::kSum), x.shape());
}

Shares through_elementwise(Value y, ScalarOp op, Value g) {
  const Value a = y.operand(0);
  const Value b = y.operand(y.node().operands.size() - 1);
  const auto by = [&](Value first) { return Shares{select(first, g, 0), select(first, 0, g)}; };
  switch (op) {
    using enum ScalarOp;
    case kFloor:
    case kRound: return {Value()};
    case kCast: return {cast(g, a.dtype())};
    case kNeg: return {-g};
    case kAbs: return {select(a < 0, -g, g)};
    case kAdd: return {g, g};
    case kSub: return {g, -g};
    case kMul: return {g * b, g * a};
    case kDiv: return {g / b, -g * y / b};
    case kRem: return {g, -g * trunc(a / b)};
    case kMin: return by(a < b);
    case kMax: return by(a > b);
    case kSelect: return {Value(), by(a)[0], by(a)[1]};
    default: fail<Unsupported>("{} has no gradient", info(op).name);
  }
}

/// Adds the gradient of a gather to `total`, the gradient so far of what it gathers from. So several gathers from one
/// tensor share one buffer.
Value through_gather(Value y, Value gradient, Value total) {
  std::vector<Value> indices;
  for (size_t i = 1; i < y.node().operands.size(); ++i) indices.push_back(y.operand(i));
  return put(total ? total : constant_like(y.operand(0), 0), indices, gradient, ReduceKind::kSum);
}

Shares shares_of(Value y, Value gradient) {
  const Node& node = y.node();
  const Value x = y.operand(0);
  if (const auto* scalar = node.as<op::Elementwise>()) return through_elementwise(y, scalar->op, gradient);
  if (const auto* place = node.as<op::View>()) return {through_view(x, *place, gradient)};
  if (const auto* padding = node.as<op::Pad>()) {
    for (int axis = 0; axis < x.rank(); ++axis) gradient = slice(gradient, axis, padding->before[axis], x.size(axis));
    return {gradient};
  }
  const auto* reduction = node.as<op::Reduce>();
  require<Unsupported>(reduction && reduction->kind == ReduceKind::kSum, "{} has no gradient", name_of(node.op));
  return {broadcast_to(gradient, x.shape())};
}

/// Tells which float nodes depend on a root node. It recurses only through the nodes that one op has built.
class Descendants {
 public:
  explicit Descendants(Value root) : root_(root.id()) {}

  bool contains(Value x) {
    if (x.id() <= root_ || !is_float(x.dtype())) return x.id() == root_;
    if (const auto found = known_.find(x.id()); found != known_.end()) return found->second;
    bool descends = false;
    for (size_t i = 0; i < x.node().operands.size(); ++i) descends |= contains(x.operand(i));
    return known_[x.id()] = descends;
  }

 private:
  NodeId root_;
  std::unordered_map<NodeId, bool> known_;
};

}  // namespace

Value pull_back(Value x, Value gradient, const std::function<Value(Value)>& function) {
  // No view is merged through a copy, so every path from the result back to x passes through `root`.
  const Value root = stored(x);
  const Value y = function(root);
  Descendants descendants(root);
  std::map<NodeId, Value, std::greater<>> pending;
  if (descendants.contains(y)) pending[y.id()] = reshape(gradient, y.shape());
  while (!pending.empty()) {
    const auto [id, total] = *pending.begin();
    if (id == root.id()) return total;
    pending.erase(pending.begin());
    const Value node(&x.builder(), id);
    if (node.node().is<op::Gather>()) {
      Value& sum = pending[node.operand(0).id()];
      sum = through_gather(node, total, sum);
      continue;
    }
    const Shares shares = shares_of(node, total);
    for (size_t i = 0; i < shares.size(); ++i) {
      if (!shares[i] || !descendants.contains(node.operand(i))) continue;
      Value& sum = pending[node.operand(i).id()];
      sum = sum ? sum + shares[i] : shares[i];
    }
  }
  return constant_like(x, 0);
}

}  // namespace fusee::ops
