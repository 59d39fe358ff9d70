// Recognises attention that a model spells out: two matmuls around a softmax, with scales, masks and guards against NaN
// in between. One attention node replaces those ops only where it gives what they give, NaN and infinity included.
#include "ops/attention.h"

#include <algorithm>
#include <unordered_map>

#include "ops/norms.h"
#include "ops/reductions.h"
#include "ops/views.h"
#include "passes/passes.h"
#include "passes/rewrite.h"

namespace fusee {
namespace {

using enum ScalarOp;

/// x, without the casts above it that only widen a float, or whose rounding may be skipped.
Value unrounded(Value x) {
  while (is_float_cast(x) &&
         (x.node().as<op::Elementwise>()->skippable || size_of(x.dtype()) > size_of(x.operand(0).dtype())))
    x = x.operand(0);
  return x;
}

/// The same, and also without a reshape that only regroups the batch axes, as PyTorch has around each matmul.
Value unwrapped(Value x) {
  x = unrounded(x);
  if (!x.node().is<op::View>() || x.rank() < 2) return x;
  const Value base = x.operand(0);
  const bool regroups = base.rank() >= 2 && base.size(-2) == x.size(-2) && base.size(-1) == x.size(-1) &&
                        base.type().numel() == x.type().numel() && reshape(base, x.shape()).id() == x.id();
  return regroups ? unwrapped(base) : x;
}

/// A constant near enough to 1 that multiplying by it later neither causes nor prevents an overflow.
std::optional<double> factor_of(Value x) {
  constexpr double kLargest = 1024;
  if (x.node().is<op::View>()) x = x.operand(0);
  const std::optional<Scalar> known = constant_value(unrounded(x));
  const double* real = known ? std::get_if<double>(&*known) : nullptr;
  return real && *real >= 1 / kLargest && *real <= kLargest ? std::optional(*real) : std::nullopt;
}

/// Moves a constant factor of x into `scale`, also from under a view.
Value unscaled(Value x, double& scale) {
  const Value inner = x.node().is<op::View>() ? x.operand(0) : x;
  const Value product = unrounded(inner);
  for (int side = 0; side < 2 && (product.node().is(kMul) || product.node().is(kDiv)); ++side) {
    const std::optional<double> factor = factor_of(product.operand(1 - side));
    if (!factor || (side == 1 && product.node().is(kDiv))) continue;
    scale *= product.node().is(kMul) ? *factor : 1 / *factor;
    const Value rest = cast(product.operand(side), x.dtype());
    return inner.id() == x.id() ? rest : view(rest, *x.node().as<op::View>());
  }
  return x;
}

/// The scores are scale * product + mask.
struct Scores {
  Value product;
  Value mask;
  double scale = 1;
};

std::optional<Scores> parse_scores(Value x, const Shape& shape, int steps_left) {
  x = unwrapped(x);
  if (x.node().is<op::MatMul>()) return Scores{x};
  if (steps_left == 0 || x.node().is<op::View>()) return std::nullopt;
  if (x.node().is(kAdd)) {
    for (int side = 0; side < 2; ++side) {
      std::optional<Scores> scores = parse_scores(x.operand(side), shape, steps_left - 1);
      if (!scores || scores->product.dtype() != x.dtype()) continue;
      const Value mask = reshape(x.operand(1 - side), shape);
      scores->mask = scores->mask ? scores->mask + mask : mask;
      return scores;
    }
    return std::nullopt;
  }
  double scale = 1;
  const Value rest = unscaled(x, scale);
  std::optional<Scores> scores = rest.id() == x.id() ? std::nullopt : parse_scores(rest, shape, steps_left - 1);
  if (!scores || scores->mask) return std::nullopt;
  scores->scale *= scale;
  return scores;
}

/// The weights of the values are select(dropped, 0, select(is_nan(softmax), 0, softmax)). Either select may be absent.
struct Weights {
  Value softmax;
  bool nan_guard = false;
  Value dropped;  ///< One flag for each row.
};

bool selects_zero(Value x) { return x.node().is(kSelect) && constant_value(x.operand(1)) == Scalar(0.0); }

/// Weights lie in [0, 1], so rounding them to `result`, the dtype of the attention's result, changes only its last
/// bits.
Weights parse_weights(Value given, DType result) {
  const auto uncast = [&](Value x) {
    x = unwrapped(x);
    while (is_float_cast(x) && x.dtype() == result) x = unwrapped(x.operand(0));
    return x;
  };
  Weights weights{uncast(given)};
  Value& p = weights.softmax;
  if (selects_zero(p) && p.type().numel() != 0) {
    const auto* flags = p.operand(0).node().as<op::View>();
    if (flags && flags->strides.back() == 0) {
      op::View rows = *flags;
      rows.shape.back() = 1;
      weights.dropped = view(p.operand(0).operand(0), rows);
      p = uncast(p.operand(2));
    }
  }
  if (selects_zero(p) && p.operand(0).node().is(kNe)) {
    const Value test = p.operand(0);
    const Value guarded = uncast(p.operand(2));
    weights.nan_guard = test.operand(0).id() == test.operand(1).id() && uncast(test.operand(0)).id() == guarded.id();
    if (weights.nan_guard) p = guarded;
  }
  return weights;
}

/// The x of which p is the softmax along the last axis, if any. Nodes are interned, so building that again finds p.
Value softmax_operand(Value p) {
  Value x = p;
  for (const ScalarOp op : {kMul, kExp, kSub}) {
    if (!x.node().is(op)) return {};
    x = x.operand(0);
  }
  return ops::softmax(x, x.rank() - 1).id() == p.id() ? x : Value();
}

bool depends_on(Value x, Value source) {
  if (!x || x.id() < source.id()) return false;
  std::vector<bool> depends{true};  // For each node from `source` on.
  for (NodeId id = source.id() + 1; id <= x.id(); ++id) {
    depends.push_back(std::ranges::any_of(x.builder().node(id).operands, [&](NodeId operand) {
      return operand >= source.id() && depends[operand - source.id()];
    }));
  }
  return depends.back();
}

/// x's matrices, with the batch axes of `like`.
Value batched_as(Value like, Value x) {
  Shape shape(like.shape().begin(), like.shape().end() - 2);
  shape.insert(shape.end(), {x.size(-2), x.size(-1)});
  return reshape(x, std::move(shape));
}

Value attention_of(Value plain, Scores scores, const Weights& weights, Value values) {
  const Value p = weights.softmax;
  const int last = p.rank() - 1;
  const auto with_heads = [](Value x) { return x.rank() == 3 ? ops::unsqueeze(x, 0) : x; };
  const Value q = unscaled(batched_as(p, scores.product.operand(0)), scores.scale);
  const Value k = transpose(unscaled(batched_as(p, scores.product.operand(1)), scores.scale), last - 1, last);
  const Value v = batched_as(p, values);
  plain.builder().set_origin(merged_origin(plain, {q, k, v, scores.mask, weights.dropped}));
  const op::Attention options{.scale = scores.scale, .plain_softmax = true, .nan_guard = weights.nan_guard};
  const Value result = batched_as(p, ops::attention(with_heads(q), with_heads(k), with_heads(v), scores.mask, options));
  // A weight of 0 times a value that is not finite is NaN.
  return weights.dropped ? select(batched_as(p, weights.dropped), ops::sum(v * 0, {last - 1}), result) : result;
}

constexpr NodeId kUnread = -1;
constexpr NodeId kSeveral = -2;

/// For each node, the matmul that comes first on every path from it to an output. Else kSeveral.
std::vector<NodeId> next_matmuls(const Graph& graph) {
  std::vector<NodeId> next(graph.size(), kUnread);
  for (const Output& output : graph.outputs) next[output.node] = kSeveral;
  for (NodeId id = graph.size(); id-- > 0;) {
    const NodeId reached = graph[id].is<op::MatMul>() ? id : next[id];
    for (const NodeId operand : graph[id].operands)
      next[operand] = next[operand] == kUnread || next[operand] == reached ? reached : kSeveral;
  }
  return next;
}

/// For each node, the dtype in which its result is used: its own, unless all that reads it is one cast.
std::vector<DType> used_dtypes(const Graph& graph) {
  const std::vector<int> uses = count_uses(graph);
  std::vector<DType> dtypes;
  for (const Node& node : graph.nodes) {
    dtypes.push_back(node.type.dtype);
    if (node.is(kCast) && is_float(node.type.dtype) && uses[node.operands[0]] == 1)
      dtypes[node.operands[0]] = node.type.dtype;
  }
  return dtypes;
}

}  // namespace

bool is_batched_matmul(const Node& node) { return node.is<op::MatMul>() && node.type.rank() > 2; }

Graph recognise_attention(const Graph& graph) {
  constexpr int kMostSteps = 4;
  const std::vector<NodeId> next = next_matmuls(graph);
  const std::vector<DType> used_as = used_dtypes(graph);
  std::unordered_map<NodeId, NodeId> only_reader;  // For each matmul of the new graph, its `next` in the old one.
  return rewrite(graph, [&](const Site& site) -> Value {
    if (!is_batched_matmul(site.node)) return {};
    const Value plain = site.copy();
    only_reader[plain.id()] = next[site.id];

    const Weights weights = parse_weights(site.operands[0], used_as[site.id]);
    const Value p = weights.softmax;
    const Value logits = p.rank() == 3 || p.rank() == 4 ? softmax_operand(p) : Value();
    const std::optional<Scores> scores = logits ? parse_scores(logits, p.shape(), kMostSteps) : std::nullopt;
    if (!scores) return plain;
    const auto has_dtype = [&](Value x) { return x.dtype() == plain.dtype(); };
    if (!has_dtype(p) || !has_dtype(scores->product.operand(0)) || !has_dtype(site.operands[1])) return plain;
    // Scores that anything else needs, such as a backward pass, would be computed twice.
    const auto reader = only_reader.find(scores->product.id());
    if (reader == only_reader.end() || reader->second != site.id || depends_on(scores->mask, scores->product) ||
        depends_on(weights.dropped, scores->product))
      return plain;
    return reshape(attention_of(plain, *scores, weights, site.operands[1]), plain.shape());
  });
}

}  // namespace fusee
