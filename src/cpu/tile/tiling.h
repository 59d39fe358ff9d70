// The choice of a register tile, and of the blocks of rows and columns that make a task, for any matrix product.
#pragma once

#include <limits>

#include "cpu/family.h"

namespace fusee::cpu {

/// Accumulators that stay in registers: `rows` by `panels` cache lines.
struct Tile {
  int rows = 1;
  int panels = 1;
  int unroll = 1;
  /// If not 0, some tiles are this many rows shorter, to spare padding. That doubles the inner loop's code.
  int ragged = 0;

  FUSEE_FIELDS(rows, panels, unroll, ragged)

  int64_t columns(DType dtype) const { return int64_t{panels} * panel_width(dtype); }
  void visit_config(const ConfigVisitor& visitor);
  bool is_valid() const;
};

/// The part of a config that divides a product into tasks and tiles.
struct Tiling {
  Tile tile;
  int64_t row_block = 1;     ///< Rows in a task.
  int64_t column_block = 1;  ///< Columns in a task, in whole tiles.

  FUSEE_FIELDS(tile, row_block, column_block)

  void visit_config(const ConfigVisitor& visitor);
  bool is_valid(DType dtype) const;
};

/// The sizes of a product's result.
struct ProductShape {
  DType dtype;
  Dim batches;
  Dim rows;
  Dim columns;
};

inline constexpr double kInfiniteCycles = std::numeric_limits<double>::infinity();
/// The cycles to bring one element of the right side into the cache.
inline constexpr double kRightCycles = 0.2;

/// The cycles of one multiply-add, including its share of the tile's loads.
double cycles_per_product(const Tile& tile, DType dtype, const Target& target);

/// The few tiles that suit a product of this size best, in order.
std::vector<Tile> rank_tiles(const ProductShape& product, const CostModel& costs, int64_t most_rows = 12);
/// Like rank_tiles(), but only the tiles that are safe to choose without measuring.
std::vector<Tile> usual_tiles(const ProductShape& product, const CostModel& costs);
/// The tiles for tuning to try. There are none if the rows are symbolic and their hint is small, since timing so few
/// rows says little about later calls.
std::vector<Tile> tiles_to_try(const ProductShape& product, const CostModel& costs);

/// Sets the blocks for which `task_cycles` gives the least time in all, and returns that time.
double choose_cheapest_blocks(Tiling& tiling, const ProductShape& product, const CostModel& costs,
                              const std::function<double(int64_t rows, int64_t columns)>& task_cycles);

/// Tries `choose_blocks` with each of the usual_tiles(), and keeps the tile and blocks with the fewest cycles. The tile
/// also decides how evenly the work can be divided.
void choose_tile(Tiling& tiling, const ProductShape& product, const CostModel& costs,
                 const std::function<double()>& choose_blocks);

// The neighbours of a tiling, along its coordinates.

std::vector<Tiling> with_other_blocks(const Tiling& tiling, const ProductShape& product, const CostModel& costs);
std::vector<Tiling> with_other_tiles(const Tiling& tiling, const ProductShape& product, const CostModel& costs);
/// The tile with other unroll factors, or with `ragged` reversed.
std::vector<Tile> with_other_loops(const Tile& tile, const Dim& rows);

}  // namespace fusee::cpu
