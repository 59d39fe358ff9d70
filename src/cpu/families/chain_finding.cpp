// Finds the depthwise convolutions and products that can share a ChainKernel.
#include <algorithm>

#include "cpu/families/chain.h"

namespace fusee::cpu {
namespace {

constexpr std::string_view kOtherRows = "the product's rows are not the convolution's pixels";

bool is_depthwise(const Launch& launch) { return as_family<DepthwiseKernel>(launch.kernel) != nullptr; }

Dim pixels(const DepthwiseKernel& k, Dim ConvAxis::* side) { return k.images * k.vertical.*side * k.horizontal.*side; }

bool gives_pixels(const MatMulKernel& product, const DepthwiseKernel& k) {
  return product.batches == 1 && product.rows == pixels(k, &ConvAxis::input) && product.columns == k.channels;
}

bool takes_pixels(const MatMulKernel& product, const DepthwiseKernel& k) {
  return product.batches == 1 && product.rows == pixels(k, &ConvAxis::output) && product.taps == 1 &&
         !is_narrow(product.encoding) && product.depth == k.channels && product.left_bounds.empty() &&
         product.left_stride == 1 && product.left.position == Dim::index(kRow, product.rows) * k.channels;
}

bool worth_chaining(const MatMulKernel& product, const DepthwiseKernel& depthwise, bool comes_before,
                    const CostModel& costs) {
  // A thread reads all the weights for each row, and computes again the rows that its first window shares with another.
  constexpr int64_t kLeastPixels = 12;
  constexpr int64_t kRowsForEachShared = 4;
  const int64_t element = size_of(depthwise.dtype);
  const int64_t pixels = costs.hinted(comes_before ? depthwise.horizontal.input : depthwise.horizontal.output);
  const int64_t kept_rows = comes_before ? depthwise.vertical.window.span() : 1;
  const int64_t weight_bytes = costs.hinted(product.columns * product.depth) * product.taps * element;
  return product.packed && pixels >= kLeastPixels && 2 * weight_bytes <= kStaysInCacheBytes &&
         pixels * depthwise.channels * element <= 2 * kStaysInCacheBytes / (kept_rows + 1) &&
         costs.hinted(product.rows) * depthwise.channels * element > kStaysInCacheBytes * costs.threads &&
         costs.hinted(depthwise.images * depthwise.vertical.output) / costs.threads / kRowsForEachShared >=
             std::max<int64_t>(kept_rows - 1, 2);
}

class Chainer {
 public:
  Chainer(Grouping& grouping, const Graph& graph, const CostModel& costs, const FusionPolicy& policy)
      : grouping_(grouping),
        graph_(graph),
        costs_(costs),
        policy_(policy),
        mentions_(grouping.buffer_count(graph)),
        writers_(mentions_.size()) {
    for (Launch& launch : grouping.launches)
      launch.kernel.for_each_buffer([&](BufferId id, const Dim&) { ++mentions_[id]; });
    for (const BufferId id : grouping.outputs) ++mentions_[id];
    for (const auto& alias : grouping.aliases) ++mentions_[alias.first];
  }

  /// A chain takes the place of its last part. No earlier step needs the results of the other parts.
  void chain() {
    for (Launch& launch : grouping_.launches) {
      if (const auto* product = as_family<MatMulKernel>(launch.kernel)) {
        if (Launch* producer = writers_[product->left.buffer]) take_depthwise(*producer, launch);
      } else if (const auto* depthwise = as_family<DepthwiseKernel>(launch.kernel)) {
        if (Launch* producer = writers_[depthwise->input.buffer]) take_product(*producer, launch);
      }
      writers_[launch.writes[0]] = &launch;
    }
    grouping_.remove_empty_launches();
  }

 private:
  void take_product(Launch& producer, Launch& consumer) {
    const auto* product = as_family<MatMulKernel>(producer.kernel);
    if (!product) return;
    const auto& depthwise = *as_family<DepthwiseKernel>(consumer.kernel);
    std::string_view obstacle = gives_pixels(*product, depthwise) ? "" : kOtherRows;
    constexpr int64_t kTallestWindow = 32;
    if (depthwise.vertical.window.span() > kTallestWindow) obstacle = "the window spans too many rows";
    // A stride may skip rows, and eager raises for a fault in those rows too.
    if (producer.may_fault(graph_)) obstacle = FusionCandidate::kMayRaiseUnread;
    if (!decide(producer, consumer, obstacle, worth_chaining(*product, depthwise, true, costs_))) return;
    MatMulKernel before = *product;
    DepthwiseKernel middle = depthwise;
    before.epilogue.target.buffer = middle.input.buffer = kPassedInScratch;
    join(producer, consumer, {std::move(before), std::move(middle)});
  }

  void take_depthwise(Launch& producer, Launch& consumer) {
    ChainKernel chain;
    if (is_depthwise(producer)) {
      chain.depthwise = *as_family<DepthwiseKernel>(producer.kernel);
    } else if (const auto* begun = as_family<ChainKernel>(producer.kernel); begun && !begun->after) {
      chain = *begun;
    } else {
      return;
    }
    MatMulKernel after = *as_family<MatMulKernel>(consumer.kernel);
    std::string_view obstacle = takes_pixels(after, chain.depthwise) ? "" : kOtherRows;
    if (producer.may_fault(graph_)) obstacle = "the producer can raise, and must not do so later than in eager";
    if (!decide(producer, consumer, obstacle, worth_chaining(after, chain.depthwise, false, costs_))) return;
    chain.depthwise.epilogue.target.buffer = after.left.buffer = kPassedInScratch;
    chain.after = std::move(after);
    join(producer, consumer, std::move(chain));
  }

  static void join(Launch& producer, Launch& consumer, ChainKernel chain) {
    consumer.kernel = kernel_of(std::move(chain));
    consumer.nodes.insert(consumer.nodes.begin(), producer.nodes.begin(), producer.nodes.end());
    producer.writes.clear();
  }

  bool decide(const Launch& producer, const Launch& consumer, std::string_view obstacle, bool expected) {
    constexpr int kWrittenAndReadOnce = 2;
    if (mentions_[producer.writes[0]] != kWrittenAndReadOnce) obstacle = "something else reads the producer too";
    if (producer.loop != consumer.loop) obstacle = FusionCandidate::kOutsideLoop;
    const FusionCandidate candidate{FusionCandidate::Kind::kRows, producer.writes[0], consumer.writes[0], obstacle};
    return grouping_.candidates.emplace_back(policy_.decide(candidate, expected)).fused;
  }

  Grouping& grouping_;
  const Graph& graph_;
  const CostModel& costs_;
  const FusionPolicy& policy_;
  /// For each buffer, its uses: by kernels, as an output, and as the next value of a state.
  std::vector<int> mentions_;
  std::vector<Launch*> writers_;
};

}  // namespace

void chain_convolutions(Grouping& grouping, const Graph& graph, const CostModel& costs, const FusionPolicy& policy) {
  if (std::ranges::any_of(grouping.launches, is_depthwise)) Chainer(grouping, graph, costs, policy).chain();
}

}  // namespace fusee::cpu
