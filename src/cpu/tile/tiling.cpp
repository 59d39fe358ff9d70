#include "cpu/tile/tiling.h"

#include <algorithm>

#include "shape/integer.h"

namespace fusee::cpu {
namespace {

/// The factor by which a tile's loads, and the latency of its sums, slow down its products.
double slowdown(const Tile& tile, const Target& target) {
  const int vectors = tile.panels * kLineBytes / target.vector_bytes;
  // Eight sums just hide the latency of a multiply-add, so each late load then costs a cycle.
  constexpr int kSumsWithoutSlack = 8;
  const double stalls = tile.rows * vectors <= kSumsWithoutSlack ? 0.06 : 0;
  return 1 + stalls + 0.25 * (tile.rows + vectors) / (tile.rows * vectors);
}

/// By how much some tiles should be shorter than this height. A symbolic number of rows may be small, and a difference
/// of two then pads less than one does: 7 rows take 4 + 4, and not 5 + 5.
int raggedness(int height, const Dim& rows) {
  constexpr int64_t kTolerablePadding = 64;  // One row in so many.
  constexpr int kTall = 6;
  if (!rows.is_constant()) return height == 1 || mod(rows, height) == 0 ? 0 : height < kTall ? 1 : 2;
  const int64_t count = std::max<int64_t>(rows.constant(), 1);
  return (round_up_to(count, height) - count) * kTolerablePadding > count ? 1 : 0;
}

/// A multiple of `unit` that cuts `extent` into no more parts than `block` does.
int64_t nearest_multiple(int64_t block, int64_t unit, const Dim& extent, const CostModel& costs) {
  if (!extent.is_constant()) return round_up_to(block, unit);
  return round_up_to(ceil_quotient(costs.hinted(extent), ceil_quotient(costs.hinted(extent), block)), unit);
}

}  // namespace

void Tile::visit_config(const ConfigVisitor& visitor) {
  visitor("tile=", rows);
  visitor("x", panels);
  visitor(" ragged=", ragged);
  visitor(" unroll=", unroll);
}

bool Tile::is_valid() const {
  return is_between(ragged, 0, 2) && is_between(rows, ragged + 1, 16) && is_between(panels, 1, 8) &&
         is_power_of_two(unroll, 8);
}

void Tiling::visit_config(const ConfigVisitor& visitor) {
  tile.visit_config(visitor);
  visitor(" block=", row_block);
  visitor("x", column_block);
}

bool Tiling::is_valid(DType dtype) const {
  return tile.is_valid() && is_block(row_block, 1) && is_block(column_block, tile.columns(dtype));
}

double cycles_per_product(const Tile& tile, DType dtype, const Target& target) {
  return slowdown(tile, target) * size_of(dtype) / (2 * target.vector_bytes);
}

std::vector<Tile> rank_tiles(const ProductShape& product, const CostModel& costs, int64_t most_rows) {
  constexpr int kMostPanels = 6;
  constexpr size_t kKept = 4;
  const Target& target = costs.target;
  const Dim& rows = product.rows;
  // One register holds the left side, and one a product that is not fused. LLVM needs more room for integers.
  const int spare_for_floats = target.has_fma ? 1 : 2;
  const int64_t lines =
      (target.vector_registers - (is_float(product.dtype) ? spare_for_floats : 4)) / (kLineBytes / target.vector_bytes);
  const int64_t panels = ceil_quotient(costs.hinted(product.columns), panel_width(product.dtype));
  std::vector<Tile> tiles;
  for (int width = 1; width <= std::min<int64_t>({panels, kMostPanels, lines / 2}); ++width) {
    const int64_t tallest = std::min(lines / width - 1, most_rows);
    for (const int64_t limit : {tallest, tallest * 2 / 3}) {
      const int height = static_cast<int>(rows.is_constant() ? even_part(costs.hinted(rows), limit) : limit);
      if (height == 0 || (!tiles.empty() && tiles.back().rows == height && tiles.back().panels == width)) continue;
      // Several panels overflow the first-level cache, and so short a tile would then wait for the second level.
      if (width > 1 && height <= 2 && !provably_le(rows, height)) continue;
      tiles.push_back({height, width, 4, raggedness(height, rows)});
    }
  }
  std::ranges::stable_sort(tiles, {}, [&](const Tile& tile) {
    return slowdown(tile, target) * static_cast<double>(round_up_to(panels, tile.panels));
  });
  tiles.resize(std::min(tiles.size(), kKept));
  return tiles;
}

std::vector<Tile> usual_tiles(const ProductShape& product, const CostModel& costs) {
  // More rows run out of registers for their pointers, which only some CPUs hide.
  constexpr int kMostRows = 8;
  return rank_tiles(product, costs, kMostRows);
}

std::vector<Tile> tiles_to_try(const ProductShape& product, const CostModel& costs) {
  return costs.hinted(product.rows) < costs.planned(product.rows) ? std::vector<Tile>() : rank_tiles(product, costs);
}

double choose_cheapest_blocks(Tiling& tiling, const ProductShape& product, const CostModel& costs,
                              const std::function<double(int64_t, int64_t)>& task_cycles) {
  constexpr double kCyclesToStart = 300;
  // Threads never run quite in step, so one waits for another for about this many tasks.
  constexpr double kSkew = 1.25;
  const int64_t batches = costs.hinted(product.batches);
  const int64_t rows = costs.hinted(product.rows);
  const int64_t columns = costs.hinted(product.columns);
  const int64_t tile_columns = tiling.tile.columns(product.dtype);
  // Each block of rows reads the whole right side. Where the columns alone give each thread a few tasks, one block
  // should serve calls with many more rows than the hint.
  constexpr int64_t kManyRows = 192;
  const bool has_columns_to_share = batches * ceil_quotient(columns, tile_columns) >= 2 * costs.threads;
  const int64_t planned_rows =
      std::max(costs.planned(product.rows), has_columns_to_share && !product.rows.is_constant() ? kManyRows : 1);
  const auto cycles = [&](int64_t row_block, int64_t column_block) {
    const int64_t tasks = batches * ceil_quotient(rows, row_block) * ceil_quotient(columns, column_block);
    const double rounds = static_cast<double>(ceil_quotient(tasks, costs.threads)) + (costs.threads > 1 ? kSkew : 0);
    return rounds * (kCyclesToStart + task_cycles(row_block, column_block));
  };
  tiling.row_block = tiling.tile.rows;
  tiling.column_block = tile_columns;
  double least = kInfiniteCycles;
  for (int64_t row_limit = 1536; row_limit >= tiling.tile.rows; row_limit = row_limit * 3 / 4) {
    const int64_t row_block = even_part(planned_rows, row_limit, tiling.tile.rows);
    for (int64_t tiles = 64; tiles >= 1; tiles = tiles * 3 / 4) {
      const int64_t column_block = even_part(columns, tiles * tile_columns, tile_columns);
      if (const double time = cycles(row_block, column_block); time < least) {
        least = time;
        tiling.row_block = row_block;
        tiling.column_block = column_block;
      }
    }
  }
  return cycles(tiling.row_block, tiling.column_block);
}

void choose_tile(Tiling& tiling, const ProductShape& product, const CostModel& costs,
                 const std::function<double()>& choose_blocks) {
  Tiling best;
  double least = kInfiniteCycles;
  for (const Tile& tile : usual_tiles(product, costs)) {
    tiling.tile = tile;
    if (const double cycles = choose_blocks(); cycles < least) {
      least = cycles;
      best = tiling;
    }
  }
  tiling = best;
}

std::vector<Tiling> with_other_blocks(const Tiling& tiling, const ProductShape& product, const CostModel& costs) {
  const auto& [tile, row_block, column_block] = tiling;
  std::vector<Tiling> tilings;
  for (const int64_t size : costs.nearby_blocks(row_block, product.rows, tile.rows)) {
    tilings.push_back({tile, size, column_block});
  }
  for (const int64_t size : costs.nearby_blocks(column_block, product.columns, tile.columns(product.dtype))) {
    tilings.push_back({tile, row_block, size});
  }
  return tilings;
}

std::vector<Tiling> with_other_tiles(const Tiling& tiling, const ProductShape& product, const CostModel& costs) {
  std::vector<Tiling> tilings;
  for (const Tile& tile : tiles_to_try(product, costs)) {
    tilings.push_back({tile, nearest_multiple(tiling.row_block, tile.rows, product.rows, costs),
                       nearest_multiple(tiling.column_block, tile.columns(product.dtype), product.columns, costs)});
  }
  return tilings;
}

std::vector<Tile> with_other_loops(const Tile& tile, const Dim& rows) {
  std::vector<Tile> tiles;
  for (const int unroll : {tile.unroll / 2, tile.unroll * 2}) tiles.emplace_back(tile).unroll = unroll;
  if (rows.is_constant() && mod(rows, tile.rows) != 0) tiles.emplace_back(tile).ragged = tile.ragged == 0 ? 1 : 0;
  return tiles;
}

}  // namespace fusee::cpu
