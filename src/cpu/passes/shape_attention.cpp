// The pass shape_attention, which sends each attention to the kernels that suit it.
#include <algorithm>
#include <array>
#include <limits>
#include <map>

#include "cpu/passes.h"
#include "graph/infer.h"
#include "ops/attention.h"
#include "ops/views.h"
#include "passes/operand_forms.h"
#include "passes/rewrite.h"

namespace fusee::cpu {
namespace {

constexpr double kHidden = -std::numeric_limits<double>::infinity();
/// The keys of one task, for few queries. It fixes the order of the sums.
constexpr int64_t kChunk = 128;
/// With no more keys, chunks would cost more than they save.
constexpr int64_t kFewKeys = 32;
constexpr int64_t kWidestHead = 512;

/// An attention's operands. The last three may be empty.
struct Operands {
  Value query;
  Value key;
  Value value;
  Value mask;
  Value bounds;
  Value sinks;

  std::vector<Value> list() const {
    std::vector<Value> all{query, key, value, mask, bounds, sinks};
    std::erase_if(all, [](Value x) { return !x; });
    return all;
  }
};

/// Whether x shows the result of a scatter into one of the graph's inputs.
bool is_updated_cache(Value x) {
  const auto beneath = [](Value y) {
    while (y.node().is<op::View>() || y.node().is<op::Pad>() || is_float_cast(y)) y = y.operand(0);
    return y;
  };
  x = beneath(x);
  return x.node().is<op::Scatter>() && beneath(x.operand(0)).node().is<op::Parameter>();
}

bool suits_decoder_kernels(const op::Attention& attention, const Operands& x) {
  const auto is_small_constant = [](const Dim& size) {
    return size.is_constant() && size.constant() >= 1 && size.constant() <= kWidestHead;
  };
  const std::array sizes{x.query.size(2), x.key.size(2), x.key.size(3), x.value.size(3)};
  if (x.query.dtype() != DType::kF32 || attention.plain_softmax || attention.nan_guard ||
      !std::ranges::all_of(sizes, is_small_constant)) {
    return false;
  }
  return attention.bounded || is_updated_cache(x.key) ||
         (has_few_queries(x.query.size(1)) == 1 && !provably_le(x.key.size(1), kFewKeys));
}

Value key_positions(const Operands& x) { return iota(x.query.builder(), x.key.size(1)); }

/// The mask with one head, if all its heads are the same.
Value without_repeated_heads(Value mask) { return as_view(mask).strides[1] == 0 ? slice(mask, 1, 0, 1) : mask; }

/// The bounds that the node states, narrowed by its causal mask and, over a cache, by what its mask hides.
Value bounds_of(const op::Attention& attention, const Operands& x) {
  if (x.bounds && !attention.causal) return x.bounds;
  Builder& builder = x.query.builder();
  const Shape shape{x.query.size(0), x.query.size(1), 1};
  const Value keys = size_value(builder, x.key.size(1));
  Value first = x.bounds ? slice(x.bounds, 2, 0, 1) : size_value(builder, 0);
  Value end = x.bounds ? slice(x.bounds, 2, 1, 1) : keys;
  if (!x.bounds && x.mask && is_updated_cache(x.key)) {
    const Value seen = not_equal(without_repeated_heads(x.mask), kHidden);
    first = reshape(reduce(ReduceKind::kMin, select(seen, key_positions(x), keys), {1, 3}), shape);
    end = reshape(reduce(ReduceKind::kMax, select(seen, key_positions(x) + 1, 0), {1, 3}), shape);
  }
  if (attention.causal) end = minimum(end, ops::unsqueeze(iota(builder, shape[1], 1), 1));
  return concat(std::array{broadcast_to(first, shape), broadcast_to(end, shape)}, 2);
}

Value for_decoder_kernels(op::Attention attention, Operands x) {
  x.bounds = bounds_of(attention, x);
  attention.bounded = true;
  attention.causal = false;
  for (Value* cache : {&x.key, &x.value}) {
    if (const Value narrow = cache->dtype() == DType::kF32 ? before_widening(*cache) : Value()) *cache = narrow;
  }
  Builder& builder = x.query.builder();
  const Dim few = has_few_queries(x.query.size(1));
  Value chunks;
  if (few != 0) {
    attention.chunk = kChunk;
    chunks = builder.add(attention, x.list());
    attention.merges_chunks = true;
  }
  // With many queries, those are the lanes of a vector.
  if (x.mask && few != 1)
    x.mask = broadcast_to(transpose(stored(transpose(without_repeated_heads(x.mask), 2, 3)), 2, 3), x.mask.shape());
  std::vector<Value> operands = x.list();
  if (chunks) operands.push_back(chunks);
  return builder.add(attention, operands);
}

/// The general kernel has one dtype, takes bounds as a mask, and has no cap and no sinks.
Value for_general_kernel(op::Attention attention, Operands x) {
  const DType dtype = x.query.dtype();
  x.key = cast(x.key, dtype);
  x.value = cast(x.value, dtype);
  if (std::exchange(attention.bounded, false)) {
    const Value mask = ops::mask_of_bounds(x.bounds, x.key.size(1), x.mask, dtype);
    x.mask = broadcast_to(mask, {x.query.size(0), x.query.size(2), x.query.size(1), x.key.size(1)});
    x.bounds = {};
  }
  if (attention.cap == 0 && !x.sinks) return x.query.builder().add(attention, x.list());
  const auto swapped = [](Value y) { return transpose(y, 1, 2); };
  return swapped(
      ops::attention_by_parts(swapped(x.query), swapped(x.key), swapped(x.value), x.mask, attention, x.sinks));
}

/// A node that also gives log totals, or has dropout, which only the general kernel can do.
Value for_training(const op::Attention& attention, std::vector<Value> operands) {
  for (const size_t i : {1, 2}) operands[i] = cast(operands[i], operands[0].dtype());
  return operands[0].builder().add(attention, operands);
}

}  // namespace

Graph shape_attention(const Graph& graph) {
  std::multimap<std::vector<NodeId>, op::Attention> with_totals;
  for (const Node& node : graph.nodes) {
    const auto* attention = node.as<op::Attention>();
    if (attention && attention->log_totals)
      with_totals.emplace(std::vector<NodeId>(node.operands.begin(), node.operands.end()), *attention);
  }
  return rewrite(graph, [&](const Site& site) -> Value {
    const auto* attention = site.node.as<op::Attention>();
    if (!attention) return {};
    const std::vector<Value>& all = site.operands;
    if (attention->log_totals) return for_training(*attention, all);
    // Where the same attention is also computed with its log totals, that node serves both.
    op::Attention twin = *attention;
    twin.log_totals = true;
    const auto [first, end] = with_totals.equal_range({site.node.operands.begin(), site.node.operands.end()});
    if (std::any_of(first, end, [&](const auto& entry) { return entry.second == twin; }))
      return view(for_training(twin, all), as_view(site.node));
    if (attention->dropout) return for_training(*attention, all);
    const Operands x{all[0],
                     all[1],
                     all[2],
                     attention->has_mask(all.size()) ? all[3] : Value(),
                     attention->bounded ? all[attention->bounds_operand(all.size())] : Value(),
                     attention->sinks ? all[attention->sinks_operand(all.size())] : Value()};
    return suits_decoder_kernels(*attention, x) ? for_decoder_kernels(*attention, x)
                                                : for_general_kernel(*attention, x);
  });
}

}  // namespace fusee::cpu
