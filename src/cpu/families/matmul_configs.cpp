// What a matrix product costs, its default config, and the others that tuning tries.
#include <algorithm>

#include "cpu/families/matmul.h"

namespace fusee::cpu {
namespace {

// The cycles for each element of the left side that a task brings into the cache, and for each that it packs.
constexpr double kLeftCycles = 0.15;
constexpr double kPackCycles = 0.5;

ProductShape shape_of(const MatMulKernel& k) { return {k.dtype, k.batches, k.rows, k.columns}; }

/// Sets the row and column blocks for the kernel's tile and depth block, assuming `cache_scale` times the usual cache
/// size. Returns the kernel's estimated cycles.
double choose_blocks(MatMulKernel& k, const CostModel& costs, double cache_scale = 1) {
  const int64_t element = size_of(k.dtype);
  const int64_t rows = costs.hinted(k.rows);
  const int64_t widening = k.widens(costs.target) ? 2 : 1;
  const int64_t depth = costs.hinted(k.depth) * k.taps;
  const auto cache_bytes = static_cast<int64_t>(cache_scale * kSecondCacheBytes);
  // A window's taps overlap, so a pixel adds far less to the cache than it reads.
  const int64_t cached_depth =
      k.config.depth_block > 0 ? k.config.depth_block : std::min(depth, 2 * costs.hinted(k.depth));
  const double left_cycles = kLeftCycles + (k.packs_left() ? kPackCycles : 0);
  const double right_cycles = kRightCycles + (k.packed ? 0 : kPackCycles) + (widening > 1 ? kPackCycles / 2 : 0);
  const double product_cycles = cycles_per_product(k.tile(), k.dtype, costs.target) * static_cast<double>(widening);
  return choose_cheapest_blocks(k.config.tiling, shape_of(k), costs, [&](int64_t row_block, int64_t column_block) {
    const bool least = row_block == k.tile().rows && column_block == k.tile_columns();
    if (!least && row_block * (cached_depth * widening + column_block) * element > cache_bytes) return kInfiniteCycles;
    const auto m = static_cast<double>(std::min(row_block, rows));
    const auto n = static_cast<double>(column_block);
    const double traffic = m * left_cycles + n * right_cycles;
    return static_cast<double>(depth) * (product_cycles * m * n + traffic);
  });
}

std::vector<int64_t> other_depth_blocks(const MatMulKernel& k, const CostModel& costs) {
  const int64_t block = k.config.depth_block == 0 ? costs.hinted(k.depth) : k.config.depth_block;
  std::vector<int64_t> blocks;
  for (const int64_t size : costs.nearby_blocks(block, k.depth, 16)) {
    if (size >= 64) blocks.push_back(provably_le(k.depth, size) ? 0 : size);
  }
  blocks.resize(std::min<size_t>(blocks.size(), 2));
  return blocks;
}

}  // namespace

Dim MatMulKernel::work(const CostModel& costs) const {
  // Even one row costs as much as several, as the weights must be read.
  constexpr int kRowsPerRead = 8;
  return costs.multiply_adds(batches * (rows + kRowsPerRead) * columns * (depth * taps + kRowsPerRead), dtype);
}

void MatMulKernel::visit_config(const ConfigVisitor& visitor) {
  config.tiling.visit_config(visitor);
  visitor("x", config.depth_block);
  visitor(" rows_first=", config.rows_first);
  visitor(" prefetch=", config.prefetch);
}

bool MatMulKernel::has_valid_config() const {
  const Tiling& tiling = config.tiling;
  return tiling.is_valid(dtype) && tiling.row_block * tiling.column_block <= kLargestBlock &&
         (config.depth_block == 0 || (taps == 1 && is_block(config.depth_block, 16))) &&
         (!is_narrow(encoding) || tile().unroll > 1) && !(config.prefetch && right_offsets);
}

void MatMulKernel::set_default_config(const CostModel& costs) {
  const int64_t all_depth = costs.hinted(depth) * taps;
  const int64_t right_bytes = costs.hinted(columns) * all_depth * size_of(dtype);
  // A product with so few rows is memory-bound, and the hardware prefetcher reads whole panels fastest.
  const bool streams = packed && has_few_rows();
  config = {.rows_first = costs.hinted(columns) > costs.hinted(rows) && !widens(costs.target),
            .prefetch = !streams && !right_offsets && right_bytes > kFirstCacheBytes};

  // A panel stays in the first-level cache.
  const int64_t deepest = kFirstCacheBytes * 3 / 4 / kLineBytes / (widens(costs.target) ? 2 : 1);
  if (!streams && taps == 1 && !provably_le(depth, deepest)) {
    config.depth_block = depth.is_constant() ? even_part(all_depth, deepest, 16) : deepest;
  }
  if (streams && right_bytes > kSecondCacheBytes) {
    // Tiles of one panel read the weights as a single stream. Some CPUs prefer several, which tuning tries first.
    config.tiling.tile = usual_tiles({dtype, batches, rows, panel_width(dtype)}, costs)[0];
    choose_blocks(*this, costs);
  } else {
    choose_tile(config.tiling, shape_of(*this), costs, [&] { return choose_blocks(*this, costs); });
  }
}

void MatMulKernel::add_shortlist(Variants<MatMulKernel>& variants) const {
  if (!variants.costs.is_typical(rows)) return;
  const auto reblocked = [&](const std::function<void(Config&)>& change, double cache_scale = 1) {
    MatMulKernel& k = variants.add();
    change(k.config);
    choose_blocks(k, variants.costs, cache_scale);
  };
  const std::vector<Tile> tiles = tiles_to_try(shape_of(*this), variants.costs);
  const auto with_tile = [&](size_t rank) {
    if (rank < tiles.size()) reblocked([&](Config& c) { c.tiling.tile = tiles[rank]; });
  };
  with_tile(0);
  with_tile(1);
  for (const int64_t size : other_depth_blocks(*this, variants.costs)) {
    reblocked([&](Config& c) { c.depth_block = size; });
  }
  reblocked([](Config&) {}, 2.5);
  with_tile(2);
  reblocked([](Config&) {}, 0.4);
}

void MatMulKernel::add_neighbours(Variants<MatMulKernel>& variants) const {
  const CostModel& costs = variants.costs;
  if (!costs.is_typical(rows)) return;
  variants.add().config.prefetch = !config.prefetch;
  if (row_blocks() != 1 && column_blocks() != 1) variants.add().config.rows_first = !config.rows_first;
  for (const Tiling& t : with_other_blocks(config.tiling, shape_of(*this), costs)) variants.add().config.tiling = t;
  for (const int64_t size : other_depth_blocks(*this, costs)) variants.add().config.depth_block = size;
  for (const Tile& other : with_other_loops(tile(), rows)) variants.add().config.tiling.tile = other;
  for (const Tiling& t : with_other_tiles(config.tiling, shape_of(*this), costs)) variants.add().config.tiling = t;
}

}  // namespace fusee::cpu
