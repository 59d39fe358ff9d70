#include "cpu/families/attention.h"

#include <algorithm>

#include "shape/integer.h"

namespace fusee::cpu {

std::optional<Kernel> attention_kernel(const KernelRequest& request) {
  const auto* attention = request.node().as<op::Attention>();
  if (!attention) return std::nullopt;
  const auto mask = attention->has_mask(request.node().operands.size()) ? std::optional<size_t>(3) : std::nullopt;
  const auto x = AttentionOperands::of(request, attention->scale, attention->causal, mask, attention->dropout);
  AttentionKernel k{x, attention->plain_softmax, attention->nan_guard};
  k.result = request.store_result(without_promises(position_in_heads(request, x.queries, kRow, x.value_width)));
  if (attention->log_totals) {
    k.log_totals = request.store_result(x.batches * x.queries * x.value_width +
                                        Dim::index(kBatch, x.batches) * x.queries + Dim::index(kColumn, x.queries));
  }
  return kernel_of(std::move(k));
}

AttentionKernel::Scratch AttentionKernel::scratch() const {
  ScratchLayout regions;
  const auto take = [&](const Dim& elements) { return regions.take(elements * size_of(x.dtype)); };
  const Dim value_panels = floor_div(sums_stride(), x.lanes());
  return {.queries = take(config.query_block * x.depth),
          .values = take(value_panels * AttentionBlocks::panel_elements(kKeyBlock, x.dtype)),
          .scores = take(AttentionBlocks::padded(kKeyBlock) * scores_stride()),
          .terms = take(x.mask || x.dropout ? AttentionBlocks::term_elements(x.dtype) : 0),
          .sums = take(AttentionBlocks::padded(config.query_block) * sums_stride()),
          .maxima = take(config.query_block),
          .totals = take(config.query_block),
          .factors = take(x.lanes()),
          .end = regions.end()};
}

Dim AttentionKernel::work(const CostModel& costs) const {
  constexpr int kSoftmaxCost = 16;
  return costs.multiply_adds(x.batches * (x.queries + 8) * x.keys * (x.depth + x.value_width + kSoftmaxCost), x.dtype);
}

void AttentionKernel::count(TrafficCounter& counter) const {
  x.count(counter, x.depth + x.value_width);
  counter.count(result, counter.size(x.batches * x.queries * x.value_width));
  if (log_totals) counter.count(*log_totals, counter.size(x.batches * x.queries));
}

void AttentionKernel::visit_config(const ConfigVisitor& visitor) {
  config.tiles.visit_config(visitor);
  visitor(" block=", config.query_block);
}

bool AttentionKernel::has_valid_config() const {
  return config.tiles.is_valid(x.dtype) && is_block(config.query_block, tile_queries()) && config.query_block <= 1024;
}

void AttentionKernel::set_default_config(const CostModel& costs) {
  constexpr int64_t kMostQueries = 256;
  constexpr int64_t kLeastQueries = 64;
  constexpr int64_t kTasksPerThread = 6;
  config.tiles = AttentionTiles::usual(x, costs);
  // Each block packs the values again, so later calls with more queries should not need many more blocks.
  const int64_t planned = std::max(costs.hinted(x.queries), x.queries.is_constant() ? 1 : 2 * kLeastQueries);
  const int64_t wanted_blocks =
      costs.threads == 1 ? 1 : ceil_quotient(kTasksPerThread * costs.threads, costs.hinted(x.batches));
  const int64_t least = costs.hinted(x.batches) < costs.threads ? tile_queries() : kLeastQueries;
  config.query_block =
      even_part(planned, std::clamp(ceil_quotient(planned, wanted_blocks) + tile_queries() - 1, least, kMostQueries),
                tile_queries());
}

void AttentionKernel::add_shortlist(Variants<AttentionKernel>& variants) const {
  for (const AttentionTiles& tiles : config.tiles.others(x, variants.costs))
    variants.add().config = {tiles, round_up_to(config.query_block, tiles.scores.columns(x.dtype))};
}

void AttentionKernel::add_neighbours(Variants<AttentionKernel>& variants) const {
  for (const int64_t size : variants.costs.nearby_blocks(config.query_block, x.queries, tile_queries()))
    variants.add().config.query_block = size;
  add_shortlist(variants);
}

}  // namespace fusee::cpu
