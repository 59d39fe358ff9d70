#include "cli/synthetic_inputs.h"

#include <algorithm>
#include <cmath>

#include "graph/scalar.h"
#include "support/hash.h"

namespace fusee::cli {
namespace {

void merge(Use& use, const Use& other) {
  use = {use.positive || other.positive, std::min(use.index_limit, other.index_limit),
         std::max(use.sum_length, other.sum_length)};
}

/// What an elementwise op asks of its operand `i`, when its result is used as `result`.
Use elementwise_use(ScalarOp op, size_t i, const Use& result) {
  using enum ScalarOp;
  switch (op) {
    case kCopy:
    case kCast: return result;
    case kAdd: return {.positive = result.positive};
    case kSqrt:
    case kLog:
    case kLog2:
    case kLog10: return {.positive = true};
    case kPow: return {.positive = i == 0};
    case kDiv:
    case kRem: return {.positive = i == 1};
    default: return {};
  }
}

/// What `node` asks of its operand `i`. `callees` holds the uses of the parameters of each earlier function.
Use operand_use(const Graph& graph, const Node& node, size_t i, const Use& result,
                std::span<const std::vector<Use>> callees, std::span<const int64_t> sizes) {
  if (node.is<op::View>() || node.is<op::Concat>() || node.is<op::Pad>()) return result;
  if (node.is<op::Capture>() || node.is<op::State>()) return i == 0 ? result : Use();
  if (const auto* elementwise = node.as<op::Elementwise>()) return elementwise_use(elementwise->op, i, result);
  if (const auto* call = node.as<op::Call>()) return callees[call->callee][i];
  const Shape& first = graph[node.operands[0]].type.shape;
  if (node.is<op::Gather>()) return i == 0 ? result : Use{.index_limit = first[i - 1].evaluate(sizes)};
  if (node.is<op::Scatter>()) return i == 1 ? Use{.index_limit = first[1].evaluate(sizes)} : result;
  if (i == 0 || !(node.is<op::MatMul>() || node.is<op::Conv>())) return {};
  Dim length = first.back();
  if (const auto* conv = node.as<op::Conv>()) {
    length = floor_div(length, conv->groups);
    for (const op::WindowAxis& axis : conv->window) length *= axis.size;
  }
  return {.sum_length = length.evaluate(sizes)};
}

}  // namespace

std::vector<Use> find_uses(const Module& module, std::span<const int64_t> sizes) {
  std::vector<std::vector<Use>> functions;
  for (const Graph& graph : module.functions) {
    std::vector<Use> uses(graph.size());
    for (NodeId id = graph.size(); id-- > 0;) {
      const Node& node = graph[id];
      for (size_t i = 0; i < node.operands.size(); ++i)
        merge(uses[node.operands[i]], operand_use(graph, node, i, uses[id], functions, sizes));
    }
    std::vector<Use>& parameters = functions.emplace_back();
    for (const NodeId id : graph.parameters) parameters.push_back(uses[id]);
  }
  return functions.back();
}

Tensor synthetic_input(DType dtype, std::vector<int64_t> shape, const Use& use, uint64_t seed, int64_t filler) {
  // Weights in this range keep a product's variance, so a deep model neither overflows nor slows down on denormals.
  const double range = std::min(1.0, std::sqrt(3.0 / static_cast<double>(use.sum_length)));
  const auto value = [&](uint64_t bits) -> Scalar {
    const double fraction = static_cast<double>(bits >> 11) * 0x1p-53;
    if (use.index_limit != Use::kNotAnIndex) {
      // Every dtype holds the numbers below 128.
      const int64_t limit =
          dtype == DType::kI64 || dtype == DType::kI32 ? use.index_limit : std::min<int64_t>(use.index_limit, 128);
      const int64_t least = use.positive && limit > 1 ? 1 : 0;
      return least + static_cast<int64_t>(fraction * static_cast<double>(limit - least));
    }
    if (dtype == DType::kBool) return int64_t{use.positive || fraction < 0.5};
    if (is_integer(dtype)) return use.positive ? 1 : filler;
    return use.positive ? fraction + 0.5 : (2 * fraction - 1) * range;
  };
  Tensor tensor = Tensor::zeros(dtype, std::move(shape));
  const uint64_t stream = hash_combine(0, seed);
  for (int64_t i = 0, count = tensor.numel(); i < count; ++i) {
    store_scalar(tensor.bytes.data(), dtype, i, value(hash_combine(hash_combine(stream, i), stream)));
  }
  return tensor;
}

}  // namespace fusee::cli
