#include "schedule/chains.h"

#include <algorithm>
#include <utility>

namespace fusee {
namespace {

constexpr std::string_view kOtherRows = "the product's rows are not the convolution's pixels";

bool is_depthwise(const Launch& launch) { return std::holds_alternative<DepthwiseKernel>(launch.kernel.body); }

Dim pixels(const DepthwiseKernel& k, Dim ConvAxis::* side) { return k.images * k.vertical.*side * k.horizontal.*side; }

bool gives_pixels(const MatMulKernel& product, const DepthwiseKernel& k) {
  return product.batches == 1 && product.rows == pixels(k, &ConvAxis::input) && product.columns == k.channels;
}

bool takes_pixels(const MatMulKernel& product, const DepthwiseKernel& k) {
  return product.batches == 1 && product.rows == pixels(k, &ConvAxis::output) && product.taps == 1 &&
         product.step_elements == 1 && product.depth == k.channels && product.left_bounds.empty() &&
         product.left_stride == 1 && product.left.position == Dim::index(kRow, product.rows) * k.channels;
}

class Chainer {
 public:
  Chainer(Grouping& grouping, const Graph& graph, const CostModel& costs, const FusionPolicy& policy)
      : grouping_(grouping),
        graph_(graph),
        costs_(costs),
        policy_(policy),
        mentions_(graph.size() + graph.outputs.size() + grouping.target_types.size()) {
    for (Launch& launch : grouping.launches) launch.kernel.for_each_buffer([&](int& id, Dim*) { ++mentions_[id]; });
    for (const int id : grouping.outputs) ++mentions_[id];
  }

  void chain() {
    std::vector<Launch> given = std::exchange(grouping_.launches, {});
    std::vector<Launch>& launches = grouping_.launches;
    for (size_t i = 0; i < given.size(); ++i) {
      Launch launch = std::move(given[i]);
      if (is_depthwise(launch)) {
        ChainKernel chain{.depthwise = std::get<DepthwiseKernel>(launch.kernel.body)};
        if (!launches.empty() && take_before(chain, launches.back(), launch)) launches.pop_back();
        if (i + 1 < given.size() && take_after(chain, launch, given[i + 1])) ++i;
        if (chain.before || chain.after) launch.kernel.body = std::move(chain);
      }
      launches.push_back(std::move(launch));
    }
  }

 private:
  bool take_before(ChainKernel& chain, Launch& producer, Launch& launch) {
    auto* product = std::get_if<MatMulKernel>(&producer.kernel.body);
    if (!product || producer.writes[0] != chain.depthwise.input) return false;
    std::string_view obstacle = gives_pixels(*product, chain.depthwise) ? "" : kOtherRows;
    // A stride may pass rows over, and eager raises for those too.
    if (std::ranges::any_of(producer.nodes,
                            [&](NodeId id) { return may_fault(graph_[id].op, graph_[id].type.dtype); })) {
      obstacle = "the producer can raise, and the consumer may read only a part of it";
    }
    if (!decide(producer, launch, obstacle, costs_.worth_chaining(*product, chain.depthwise, true))) return false;
    chain.before = std::move(*product);
    chain.before->epilogue.target.buffer = chain.depthwise.input = kHandedOn;
    launch.nodes.insert(launch.nodes.begin(), producer.nodes.begin(), producer.nodes.end());
    return true;
  }

  bool take_after(ChainKernel& chain, Launch& launch, Launch& consumer) {
    auto* product = std::get_if<MatMulKernel>(&consumer.kernel.body);
    if (!product || product->left.buffer != launch.writes[0]) return false;
    const std::string_view obstacle = takes_pixels(*product, chain.depthwise) ? "" : kOtherRows;
    if (!decide(launch, consumer, obstacle, costs_.worth_chaining(*product, chain.depthwise, false))) return false;
    chain.after = std::move(*product);
    chain.depthwise.epilogue.target.buffer = chain.after->left.buffer = kHandedOn;
    launch.writes = consumer.writes;
    launch.nodes.insert(launch.nodes.end(), consumer.nodes.begin(), consumer.nodes.end());
    return true;
  }

  bool decide(const Launch& producer, const Launch& consumer, std::string_view obstacle, bool expected) {
    constexpr int kWrittenAndReadOnce = 2;
    if (mentions_[producer.writes[0]] != kWrittenAndReadOnce) obstacle = "something else reads the producer too";
    const Pair pair{Pair::Kind::kRows, producer.writes[0], consumer.writes[0], obstacle};
    return grouping_.pairs.emplace_back(policy_.decide(pair, expected)).fused;
  }

  Grouping& grouping_;
  const Graph& graph_;
  const CostModel& costs_;
  const FusionPolicy& policy_;
  std::vector<int> mentions_;  ///< Of each buffer, by kernels and as an output.
};

}  // namespace

void chain_convolutions(Grouping& grouping, const Graph& graph, const CostModel& costs, const FusionPolicy& policy) {
  if (std::ranges::any_of(grouping.launches, is_depthwise)) Chainer(grouping, graph, costs, policy).chain();
}

}  // namespace fusee
