// The pass that sinks permutes so that nodes run in memory order, and the choice of the outputs' layouts.
#include <algorithm>
#include <cmath>

#include "graph/view.h"
#include "ops/views.h"
#include "passes/passes.h"
#include "passes/rewrite.h"

namespace fusee {
namespace {

using Order = std::vector<int>;

/// The axes along which x's elements differ.
Order moving_axes(const op::View& x) {
  Order axes;
  for (int axis = 0; axis < std::ssize(x.shape); ++axis) {
    if (x.shape[axis] != 1 && x.strides[axis] != 0) axes.push_back(axis);
  }
  return axes;
}

/// The axes from the longest stride to the shortest. Those that do not move keep their places.
Order memory_order(const op::View& x) {
  const Order places = moving_axes(x);
  std::vector<double> steps;
  for (const Dim& stride : x.strides) steps.push_back(std::abs(nominal(stride)));
  Order sorted = places;
  std::ranges::stable_sort(sorted, [&](int a, int b) { return steps[a] > steps[b]; });
  Order order = ops::axis_range(0, static_cast<int>(x.shape.size()));
  for (size_t i = 0; i < places.size(); ++i) order[places[i]] = sorted[i];
  return order;
}

/// The operand that is broadcast least. A computed one beats an input, as its kernel may absorb this node.
Value main_operand(const std::vector<Value>& operands) {
  return *std::ranges::max_element(operands, {}, [](Value x) {
    const Value source = x.node().is<op::View>() ? x.operand(0) : x;
    return std::pair(moving_axes(as_view(x)).size(), !source.node().is<op::Parameter>());
  });
}

std::vector<Dim> permuted(const std::vector<Dim>& values, const Order& order) {
  std::vector<Dim> result;
  for (const int axis : order) result.push_back(values[axis]);
  return result;
}

/// `op` for operands that are permuted by `order`.
Op permuted(Op op, const Order& order) {
  const Order place = inverse(order);
  if (auto* reduce = std::get_if<op::Reduce>(&op)) {
    for (int& axis : reduce->axes) axis = place[axis];
    std::ranges::sort(reduce->axes);
  } else if (auto* scan = std::get_if<op::Scan>(&op)) {
    scan->axis = place[scan->axis];
  } else if (auto* concat = std::get_if<op::Concat>(&op)) {
    concat->axis = place[concat->axis];
  } else if (auto* pad = std::get_if<op::Pad>(&op)) {
    *pad = {permuted(pad->before, order), permuted(pad->after, order)};
  }
  return op;
}

/// Where a gather copies its source's innermost axis, the axes that it copies keep their order in memory.
Value sink_through_gather(const Site& site) {
  constexpr int64_t kShortAxis = 7;  // So few elements make too short an inner loop.
  const Value source = site.operands[0];
  if (!source.node().is<op::View>()) return {};
  const int indexed = static_cast<int>(site.operands.size()) - 1;
  const Order order = memory_order(as_view(source));
  if (order.back() < indexed || provably_le(source.size(order.back()), kShortAxis)) return {};

  const int index_rank = site.operands[1].rank();
  Order source_order = ops::axis_range(0, indexed);
  Order result_order = ops::axis_range(0, index_rank);
  for (const int axis : order) {
    if (axis < indexed) continue;
    source_order.push_back(axis);
    result_order.push_back(axis - indexed + index_rank);
  }
  if (std::ranges::is_sorted(source_order)) return {};

  std::vector<Value> operands = site.operands;
  operands[0] = permute(source, source_order);
  return permute(site.builder.add(site.node.op, operands), inverse(result_order));
}

Value sink_permutes(const Site& site) {
  const Node& node = site.node;
  if (node.is<op::Gather>()) return sink_through_gather(site);
  const bool any_order = (node.is<op::Elementwise>() && !node.is(ScalarOp::kCopy)) || node.is<op::Reduce>() ||
                         node.is<op::Scan>() || node.is<op::Concat>() || node.is<op::Pad>();
  if (!any_order) return {};
  const Value main = node.is<op::Pad>() ? site.operands[0] : main_operand(site.operands);
  if (!main.node().is<op::View>()) return {};
  const Order order = memory_order(as_view(main));
  if (std::ranges::is_sorted(order)) return {};

  std::vector<Value> operands = site.operands;
  for (Value& operand : operands) {
    if (operand.rank() > 0) operand = permute(operand, order);
  }
  return permute(site.builder.add(permuted(node.op, order), operands), inverse(order));
}

}  // namespace

Graph choose_layout(const Graph& graph) { return rewrite(graph, sink_permutes); }

std::vector<Order> natural_output_orders(const Graph& graph) {
  const Graph laid_out = choose_layout(simplify(graph));
  std::vector<Order> orders;
  for (const Output& output : laid_out.outputs) orders.push_back(memory_order(as_view(laid_out[output.node])));
  return orders;
}

Graph permute_outputs(const Graph& graph, const std::vector<Order>& orders) {
  const auto copy = [](const Site&) { return Value(); };
  return rewrite(graph, copy, [&](size_t i, Value x) { return orders[i].empty() ? x : permute(x, orders[i]); });
}

}  // namespace fusee
