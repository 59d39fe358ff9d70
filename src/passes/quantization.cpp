// The passes that run a statically quantised network in integers. Files spell one as float ops between a dequantisation
// and a quantisation (ops/integer_products.h).
#include <algorithm>

#include "graph/pass.h"
#include "graph/view.h"
#include "ops/integer_products.h"
#include "ops/views.h"
#include "passes/frozen.h"
#include "passes/passes.h"
#include "passes/rewrite.h"

namespace fusee {
namespace {

using enum ScalarOp;

/// (codes - zero) * scale. All three have one shape, unless the zero point is empty.
struct Dequantized {
  Value codes;
  Value zero;
  Value scale;
};

bool is_byte(DType dtype) { return dtype == DType::kU8 || dtype == DType::kI8; }

/// Weights with one scale for each row.
std::optional<Dequantized> as_rows_of_bytes(Value x) {
  const op::Dequantize& encoding = *x.node().as<op::Dequantize>();
  if (encoding.bits != 8 || x.size(1) != encoding.block) return std::nullopt;
  const Value zero = x.node().operands.size() > 2 ? x.operand(2) : constant(x.builder(), DType::kU8, int64_t{128});
  if (is_float(zero.dtype())) return std::nullopt;
  return Dequantized{x.operand(0), broadcast_to(zero, x.shape()),
                     broadcast_to(cast(x.operand(1), DType::kF32), x.shape())};
}

/// An integer under its casts and broadcasts, if it is a constant.
Value plain(Value zero) {
  Value source = zero;
  while (source.node().is<op::View>() || (source.node().is(kCast) && size_of(source.dtype()) >= 4))
    source = source.operand(0);
  const std::optional<Scalar> known = constant_value(source);
  return known && is_integer(source.dtype()) ? constant_like(zero, *known) : zero;
}

std::optional<Dequantized> as_dequantized(Value x) {
  if (x.dtype() != DType::kF32) return std::nullopt;
  if (x.node().is<op::Dequantize>()) return as_rows_of_bytes(x);
  if (const auto* strided = x.node().as<op::View>()) {
    const std::optional<Dequantized> whole = as_dequantized(x.operand(0));
    if (!whole) return std::nullopt;
    return Dequantized{view(whole->codes, *strided), whole->zero ? view(whole->zero, *strided) : Value(),
                       view(whole->scale, *strided)};
  }
  if (!x.node().is(kMul) || !x.operand(0).node().is(kCast)) return std::nullopt;
  const Value centred = x.operand(0).operand(0);
  const Value widened = centred.node().is(kSub) ? centred.operand(0) : centred;
  if (widened.dtype() != DType::kI32 || !widened.node().is(kCast) || !is_byte(widened.operand(0).dtype()))
    return std::nullopt;
  return Dequantized{widened.operand(0), centred.node().is(kSub) ? plain(centred.operand(1)) : Value(), x.operand(1)};
}

/// x with size 1 along each axis on which it repeats.
Value once(Value x) {
  if (!x) return x;
  Value source = x;
  while (source.node().is<op::View>()) source = source.operand(0);
  if (source.type().numel() == 1) return reshape(source, Shape(x.rank(), 1));
  if (!x.node().is<op::View>()) return x;
  op::View compact = as_view(x);
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (compact.strides[axis] == 0 && compact.shape[axis] != 0) compact.shape[axis] = 1;
  }
  return view(x.operand(0), compact);
}

/// The operand, if its scale and zero point are the same along the `summed` axes.
std::optional<Dequantized> factor(Value x, const ops::Axes& summed) {
  std::optional<Dequantized> found = as_dequantized(x);
  if (!found) return std::nullopt;
  for (Value* parameter : {&found->zero, &found->scale}) {
    *parameter = once(*parameter);
    if (*parameter && std::ranges::any_of(summed, [&](int axis) { return parameter->size(axis) != 1; }))
      return std::nullopt;
  }
  return found;
}

/// The one matrix that x repeats for each batch, or else x.
Value shared_matrix(Value x) {
  const Value compact = once(x);
  const Shape matrix{x.size(-2), x.size(-1)};
  return compact.type().numel() == numel(matrix) && compact.size(-1) == matrix[1] && compact.size(-2) == matrix[0]
             ? reshape(compact, matrix)
             : x;
}

Value in_integers(const Site& site) {
  const auto* conv = site.node.as<op::Conv>();
  const auto* matmul = site.node.as<op::MatMul>();
  if (conv ? conv->skips_padding : !matmul || matmul->left_block != 0) return {};
  const int rank = site.node.type.rank();
  const auto left = factor(site.operands[0], conv ? ops::axis_range(0, rank) : ops::Axes{rank - 1});
  const auto right = factor(site.operands[1], conv ? ops::axis_range(0, rank - 1) : ops::Axes{rank - 2});
  if (!left || !right) return {};
  // The sums must not wrap.
  constexpr int64_t kLongestSum = INT32_MAX / (255 * 255);
  const Dim depth = conv ? numel(std::span(right->codes.shape()).first(rank - 1)) : left->codes.size(-1);
  if (!provably_le(depth, kLongestSum)) return {};
  const ops::Codes a{left->codes, left->zero};
  const Value sums = conv ? ops::integer_convolution(a, {right->codes, right->zero}, *conv)
                          : ops::integer_matmul(a, {shared_matrix(right->codes), right->zero});
  return cast(sums, DType::kF32) * (left->scale * right->scale);
}

/// Products take unsigned activations. So that the signed ones need not be stored too, all else reads those as well.
Value from_unsigned(const Site& site) {
  if (!site.node.is(kCast) || site.node.type.dtype != DType::kI32 || site.operands[0].dtype() != DType::kI8) return {};
  return cast(ops::as_unsigned(site.operands[0]), DType::kI32) - 128;
}

/// Shortens the arithmetic between one integer product and the next.
class ScaleFolder {
 public:
  explicit ScaleFolder(const Graph& graph) : graph_(graph), uses_(count_uses(graph)), frozen_(frozen_nodes(graph)) {}

  Graph run() {
    return rewrite(graph_, [&](const Site& site) {
      Value result;
      if (site.node.is(kRound)) result = folded(site);
      if (site.node.is(kAdd) || site.node.is(kSub)) result = with_one_offset(site);
      if (site.node.is(kCast) && site.node.type.dtype == DType::kF32) {
        // Adding even 0 turns a code that was rounded to -0.0 into 0.0.
        const auto [base, offset] = without_integers(site.node.operands[0]);
        if (base) result = base + offset;
      }
      return values_.emplace_back(result ? result : site.copy());
    });
  }

 private:
  /// A product with a number, or a quotient.
  struct Scaling {
    ScalarOp op;
    double number;
  };

  Value folded(const Site& site) const {
    const Node& scaling = graph_[site.node.operands[0]];
    if ((!scaling.is(kDiv) && !scaling.is(kMul)) || scaling.type.dtype != DType::kF32) return {};
    const std::optional<Scalar> known = constant_value(values_[scaling.operands[1]]);
    const Scaling by{scaling.as<op::Elementwise>()->op, known ? std::get<double>(*known) : 0};
    constexpr double kLeast = 1e-20;  // The new scales must stay finite.
    const NodeId x = scaling.operands[0];
    if (!(by.number > kLeast && by.number < 1 / kLeast) || is_frozen(x) || !is_linear(x, 0)) return {};
    return elementwise(kRound, {scaled(x, by)});
  }

  /// Joins constant offsets, and a product's correction for its zero point with its bias, which are frozen integers.
  Value with_one_offset(const Site& site) const {
    if (site.node.type.dtype != DType::kI32) return {};
    if (const auto [base, offset] = ops::without_offset(site.copy()); offset != 0)
      return ops::with_offset(base, offset);
    const Node& first = graph_[site.node.operands[0]];
    if (!site.node.is(kAdd) || !first.is(kSub) || !is_frozen(first.operands[1]) || !is_frozen(site.node.operands[1]))
      return {};
    return values_[first.operands[0]] + (once(site.operands[1]) - once(values_[first.operands[1]]));
  }

  /// The integer `id` with a base in f32, if it was f32 before and holds the same numbers: the codes or the sums of a
  /// depthwise convolution, less a frozen offset.
  ops::Offset without_integers(NodeId id) const {
    const Node& node = graph_[id];
    if (uses_[id] != 1 || !is_integer(node.type.dtype)) return {};
    if ((node.is(kAdd) || node.is(kSub)) && node.type.dtype == DType::kI32 && is_frozen(node.operands[1])) {
      const auto [base, offset] = without_integers(node.operands[0]);
      if (!base) return {};
      const Value term = values_[node.operands[1]];
      if (const std::optional<Scalar> known = constant_value(term))
        return {base, offset + (node.is(kAdd) ? std::get<int64_t>(*known) : -std::get<int64_t>(*known))};
      return {elementwise(node.as<op::Elementwise>()->op, base, cast(once(term), DType::kF32)), offset};
    }
    if (!node.is(kCast)) return {};
    const Node& source = graph_[node.operands[0]];
    if (source.is<op::Conv>() && holds_whole_sums(source)) return {values_[node.operands[0]]};
    if (!is_byte(source.type.dtype) || uses_[node.operands[0]] != 1) return {};
    return ops::codes_as_floats(values_[node.operands[0]]);
  }

  bool holds_whole_sums(const Node& conv) const {
    return conv.type.dtype == DType::kF32 && std::ranges::all_of(conv.operands, [&](NodeId id) {
             while (graph_[id].is<op::View>()) id = graph_[id].operands[0];
             if (!graph_[id].is(kCast)) return false;
             id = graph_[id].operands[0];
             if (graph_[id].is(kSub)) id = graph_[id].operands[0];
             return graph_[id].is(kCast) && is_byte(graph_[graph_[id].operands[0]].type.dtype);
           });
  }

  /// Looks through a view, because a broadcast over a symbolic size is not frozen itself.
  bool is_frozen(NodeId id) const { return frozen_[graph_[id].is<op::View>() ? graph_[id].operands[0] : id]; }

  bool is_scaled_integer(const Node& node) const {
    const Node& first = graph_[node.operands.at(0)];
    return node.is(kMul) && is_frozen(node.operands[1]) && first.is(kCast) &&
           is_integer(graph_[first.operands[0]].type.dtype);
  }

  /// Whether the node is made of scaled integers and frozen terms, by sums and limits that nothing else uses.
  bool is_linear(NodeId id, int depth) const {
    constexpr int kDeepest = 8;
    const Node& node = graph_[id];
    if (is_frozen(id) || (node.is<op::Elementwise>() && is_scaled_integer(node))) return true;
    const bool commutes = node.is(kAdd) || node.is(kSub) || node.is(kMin) || node.is(kMax);
    return commutes && uses_[id] == 1 && depth < kDeepest &&
           std::ranges::all_of(node.operands, [&](NodeId operand) { return is_linear(operand, depth + 1); });
  }

  Value scaled(NodeId id, const Scaling& by) const {
    const Node& node = graph_[id];
    if (is_frozen(id)) return broadcast_to(elementwise(by.op, once(values_[id]), by.number), node.type.shape);
    Value first = is_scaled_integer(node) ? values_[node.operands[0]] : scaled(node.operands[0], by);
    // The sign of a zero does not outlast the rounding.
    if (first.node().is(kAdd) && constant_value(first.operand(1)) == Scalar(0.0)) first = first.operand(0);
    return elementwise(node.as<op::Elementwise>()->op, first, scaled(node.operands[1], by));
  }

  const Graph& graph_;
  std::vector<int> uses_;
  std::vector<bool> frozen_;
  std::vector<Value> values_;
};

}  // namespace

bool is_rounding(const Node& node) { return node.is(kRound); }
bool holds_bytes(const Node& node) { return is_byte(node.type.dtype); }

Graph multiply_in_integers(const Graph& graph) {
  Graph folded = rewrite(graph, in_integers);
  const auto takes_bytes = [&](const Node& node) {
    return is_any<op::MatMul, op::Conv>(node) && folded[node.operands[0]].type.dtype == DType::kU8;
  };
  if (std::ranges::none_of(folded.nodes, takes_bytes)) return folded;
  const std::vector<bool> frozen = frozen_nodes(folded);
  return rewrite(folded, [&](const Site& site) {
    const auto is_quantised_here = [&] {
      NodeId source = site.node.operands[0];
      while (folded[source].is<op::View>()) source = folded[source].operands[0];
      return folded[source].is(kCast) && folded[folded[source].operands[0]].type.dtype == DType::kI32;
    };
    return site.node.is(kCast) && !frozen[site.id] && is_quantised_here() ? from_unsigned(site) : Value();
  });
}

Graph fold_requantization(const Graph& graph) { return ScaleFolder(graph).run(); }

}  // namespace fusee
