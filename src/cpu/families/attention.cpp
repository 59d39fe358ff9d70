#include "cpu/families/attention.h"

#include <algorithm>

#include "shape/integer.h"

namespace fusee::cpu {
namespace {

AttentionKernel describe(const KernelRequest& request, const op::Attention& attention) {
  const Shape& q = request.operand_type(0).shape;
  const Shape& keys = request.operand_type(1).shape;
  const Shape& values = request.operand_type(2).shape;
  AttentionKernel k{.dtype = request.node().type.dtype,
                    .attributes = attention,
                    .batches = q[0] * q[2],
                    .queries = q[1],
                    .keys = keys[1],
                    .depth = q[3],
                    .value_width = values[3]};
  const std::vector<Dim> split = unflatten(Dim::index(kBatch, k.batches), Shape{q[0], q[2]});
  const Dim& batch = split[0];
  const Dim& head = split[1];
  const Dim group = q[2] == keys[2] ? head : Dim::within(floor_div(head, floor_div(q[2], keys[2])), keys[2]);
  const auto at = [&](const Shape& shape, Variable token, const Dim& which_head, Variable element) {
    return flatten(std::vector{batch, Dim::index(token, shape[1]), which_head, Dim::index(element, shape[3])}, shape);
  };
  k.query = locate(request, 0, at(q, kRow, head, kDepth), linear_in({kDepth}));
  k.query_stride = take_stride(k.query, kDepth);
  k.key = locate_matrix(request, 1, at(keys, kColumn, group, kDepth));
  k.value = locate_matrix(request, 2, at(values, kDepth, group, kColumn));
  k.result = request.store_result(without_promises(at(request.node().type.shape, kRow, head, kColumn)));
  if (request.node().operands.size() == 4) {
    const Dim row = Dim::index(kBatch, k.batches) * k.queries + Dim::index(kRow, k.queries);
    k.mask = request.compute_operand(3, row * k.keys + Dim::index(kColumn, k.keys));
  }
  return k;
}

/// The shape of one task's product of weights and values.
ProductShape shape_of(const AttentionKernel& k) {
  return {k.dtype, k.batches, min(k.queries, k.config.query_block), k.value_width};
}

}  // namespace

std::optional<Kernel> attention_kernel(const KernelRequest& request) {
  const auto* attention = request.node().as<op::Attention>();
  if (!attention) return std::nullopt;
  return kernel_of(describe(request, *attention));
}

int64_t AttentionKernel::padded_rows() const { return round_up_to(config.query_block, config.tile.rows); }

int64_t AttentionKernel::scores_stride() const {
  return padded_stride(
             round_up_to(keys.is_constant() ? std::min(keys.constant(), kKeyBlock) : kKeyBlock, tile_columns()), dtype)
      .constant();
}

AttentionKernel::Scratch AttentionKernel::scratch() const {
  const int element = size_of(dtype);
  ScratchLayout regions;
  return {.scores = regions.take(padded_rows() * scores_stride() * element),
          .sums = regions.take(padded_rows() * sums_stride() * element),
          .maxima = regions.take(padded_rows() * element),
          .totals = regions.take(padded_rows() * element),
          .panels = regions.take(max(depth, kKeyBlock) * tile_columns() * element),
          .end = regions.end()};
}

Dim AttentionKernel::work(const CostModel& costs) const {
  constexpr int kSoftmaxCost = 32;
  return costs.multiply_adds(batches * (queries + 8) * keys * (depth + value_width + kSoftmaxCost), dtype);
}

void AttentionKernel::count(TrafficCounter& counter) const {
  const double heads = counter.size(batches);
  const double rows = counter.size(queries);
  const double columns = counter.size(keys);
  const double diagonal = attributes.causal ? std::min(rows, columns) : 0;
  const double visible = diagonal * (diagonal + 1) / 2 + (rows - diagonal) * columns;
  const double softmax = 4 + info(ScalarOp::kExp).cost;
  counter.flops += heads * visible * (2 * counter.size(depth + value_width) + softmax);
  counter.touch(query, heads * rows * counter.size(depth));
  counter.touch(key.start, heads * columns * counter.size(depth));
  counter.touch(value.start, heads * columns * counter.size(value_width));
  if (mask) counter.count(*mask, heads * visible);
  counter.count(result, heads * rows * counter.size(value_width));
}

void AttentionKernel::visit_config(const ConfigVisitor& visitor) {
  config.tile.visit_config(visitor);
  visitor(" block=", config.query_block);
}

bool AttentionKernel::has_valid_config() const {
  return config.tile.is_valid() && is_between(config.query_block, 1, 1024) &&
         (!attributes.causal || kCausalBlock % config.query_block == 0);
}

void AttentionKernel::set_default_config(const CostModel& costs) {
  const bool few_tasks = costs.hinted(batches) < 2 * int64_t{costs.threads};
  const int64_t most = few_tasks ? 48 : 132;
  // Each block packs the keys again, so later calls with more queries should not need more blocks.
  const int64_t planned = std::max(costs.hinted(queries), queries.is_constant() ? 1 : most);
  config.query_block = attributes.causal ? kCausalBlock / (few_tasks ? 2 : 1) : even_part(planned, most, 6);
  config.tile = usual_tiles(shape_of(*this), costs)[0];
}

void AttentionKernel::add_shortlist(Variants<AttentionKernel>& variants) const {
  for (const Tile& tile : rank_tiles(shape_of(*this), variants.costs)) variants.add().config.tile = tile;
}

void AttentionKernel::add_neighbours(Variants<AttentionKernel>& variants) const {
  const int64_t block = config.query_block;
  std::vector<int64_t> sizes = variants.costs.nearby_blocks(block, queries, config.tile.rows);
  if (attributes.causal) sizes = {block * 2, queries.is_constant() && block > 8 ? block / 2 : block};
  for (const int64_t size : sizes) variants.add().config.query_block = size;
  add_shortlist(variants);
  for (const Tile& tile : with_other_loops(config.tile, shape_of(*this).rows)) variants.add().config.tile = tile;
}

}  // namespace fusee::cpu
