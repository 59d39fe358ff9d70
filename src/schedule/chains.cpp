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
        mentions_(graph.size() + graph.outputs.size() + grouping.target_types.size()),
        writers_(mentions_.size()) {
    for (Launch& launch : grouping.launches) launch.kernel.for_each_buffer([&](int& id, Dim*) { ++mentions_[id]; });
    for (const int id : grouping.outputs) ++mentions_[id];
  }

  /// A chain runs where its last part would. Nothing before that needs what the other parts give.
  void chain() {
    for (Launch& launch : grouping_.launches) {
      if (const auto* product = std::get_if<MatMulKernel>(&launch.kernel.body)) {
        if (Launch* producer = writers_[product->left.buffer]) take_depthwise(*producer, launch);
      } else if (const auto* depthwise = std::get_if<DepthwiseKernel>(&launch.kernel.body)) {
        if (Launch* producer = writers_[depthwise->input]) take_product(*producer, launch);
      }
      writers_[launch.writes[0]] = &launch;
    }
    std::erase_if(grouping_.launches, [](const Launch& launch) { return launch.writes.empty(); });
  }

 private:
  void take_product(Launch& producer, Launch& consumer) {
    const auto* product = std::get_if<MatMulKernel>(&producer.kernel.body);
    if (!product) return;
    const auto& depthwise = std::get<DepthwiseKernel>(consumer.kernel.body);
    std::string_view obstacle = gives_pixels(*product, depthwise) ? "" : kOtherRows;
    constexpr int64_t kTallestWindow = 32;
    if (depthwise.vertical.window.span() > kTallestWindow) obstacle = "the window spans too many rows";
    // A stride may pass rows over, and eager raises for those too.
    if (can_raise(producer)) obstacle = Pair::kMayRaiseUnread;
    if (!decide(producer, consumer, obstacle, costs_.worth_chaining(*product, depthwise, true))) return;
    MatMulKernel before = *product;
    DepthwiseKernel middle = depthwise;
    before.epilogue.target.buffer = middle.input = kHandedOn;
    join(producer, consumer, {std::move(before), std::move(middle)});
  }

  void take_depthwise(Launch& producer, Launch& consumer) {
    ChainKernel chain;
    if (is_depthwise(producer)) {
      chain.depthwise = std::get<DepthwiseKernel>(producer.kernel.body);
    } else if (const auto* begun = std::get_if<ChainKernel>(&producer.kernel.body); begun && !begun->after) {
      chain = *begun;
    } else {
      return;
    }
    MatMulKernel after = std::get<MatMulKernel>(consumer.kernel.body);
    std::string_view obstacle = takes_pixels(after, chain.depthwise) ? "" : kOtherRows;
    if (can_raise(producer)) obstacle = "the producer can raise, and must not do so later than in eager";
    if (!decide(producer, consumer, obstacle, costs_.worth_chaining(after, chain.depthwise, false))) return;
    chain.depthwise.epilogue.target.buffer = after.left.buffer = kHandedOn;
    chain.after = std::move(after);
    join(producer, consumer, std::move(chain));
  }

  bool can_raise(const Launch& launch) const {
    return std::ranges::any_of(launch.nodes, [&](NodeId id) { return graph_[id].may_fault(); });
  }

  static void join(Launch& producer, Launch& consumer, ChainKernel chain) {
    consumer.kernel.body = std::move(chain);
    consumer.nodes.insert(consumer.nodes.begin(), producer.nodes.begin(), producer.nodes.end());
    producer.writes.clear();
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
  std::vector<Launch*> writers_;
};

}  // namespace

void chain_convolutions(Grouping& grouping, const Graph& graph, const CostModel& costs, const FusionPolicy& policy) {
  if (std::ranges::any_of(grouping.launches, is_depthwise)) Chainer(grouping, graph, costs, policy).chain();
}

}  // namespace fusee
