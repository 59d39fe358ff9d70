// Emits the register tile at the heart of matmul, convolution and attention. multiply_tiles() drives it for all of
// them.
#pragma once

#include <functional>
#include <vector>

#include "cpu/tile/encodings.h"
#include "cpu/tile/tiling.h"

namespace fusee::cpu {

struct TileRows {
  Val ordinal;
  Val first;
  int height;
};

/// The tiles that it takes to cover `rows` rows.
Val count_tiles(const Tile& tile, Val rows);

/// Calls `body` for each tile that covers `rows`. The tiles may reach past the last row, as far as tiles of the full
/// height would.
void for_each_tile(const Tile& tile, Val rows, const std::function<void(const TileRows&)>& body);

/// Prefetches memory at an even pace while a tile computes.
struct Lookahead {
  static constexpr int kOne = 1 << 16;

  /// Spreads the prefetches, one line for each step of depth, over the tiles that cover `rows`, which is one block of
  /// `all_rows`.
  Lookahead(const Tile& tile, Val rows, const Dim& all_rows, int64_t row_block, std::function<void(Val line)> fetch);

  Val pace;  ///< Cache lines for each step of depth, times kOne.
  int lines_per_iteration = 1;
  Val needs_more;  ///< If set, whether this call needs a line for each step instead.
  std::function<void(Val line)> fetch;
};

/// One run of depth. Element d of row r is rows[r][d * row_stride]; step d of panel p starts at
/// panels[p][d * panel_stride].
struct Run {
  std::vector<Ptr> rows;
  Val row_stride;
  std::vector<Ptr> panels;
  Val panel_stride;
  Val depth;
  bool unrolls_evenly = false;
  /// If not 0, the number of rows that are interleaved, in pieces of the tile's `unroll` steps.
  int interleaved = 0;
  Encoding encoding = Encoding::kFloats;
};

/// The sums of a tile, one cache line each, by rows.
class Accumulators {
 public:
  /// Zeros; or, where `resume` is true, what an earlier store() left at `block`, whose rows are `stride` apart.
  Accumulators(Ptr block, Val stride, int height, int panels, Val resume);

  /// For i in [0, count), adds the products of run(i), one step of depth after another. The lookahead, if any,
  /// continues from its position after `steps_before` steps.
  void add_products(int64_t count, const std::function<Run(Val i)>& run, int unroll,
                    const Lookahead* lookahead = nullptr, Val steps_before = {});
  /// Where `onto_earlier` is true, adds the sums that an earlier store() left. This has less rounding error than
  /// resuming from them.
  void add_stored(Val onto_earlier);
  void store() const;
  /// The sums of one panel, as a vector for each row.
  Vals of_panel(int panel) const;

 private:
  Ptr address(size_t sum) const;

  Ptr block_;
  Val stride_;
  int panels_;
  Vals sums_;
};

/// A block of rows, times one tile's worth of columns.
struct TileProduct {
  const Tile& tile;
  Val rows;
  int64_t taps = 1;
  /// Emits what the taps of a tile have in common, and returns the run of each.
  std::function<std::function<Run(Val tap)>(const TileRows&)> runs_of;
  /// Where the sums of a row are kept between blocks of depth, and where they go at the end.
  std::function<Ptr(Val row)> sums_at;
  Val sums_stride;
  Val resume;  ///< If set, whether to start from the sums that are there.
  const Lookahead* lookahead = nullptr;
  Val steps;  ///< The steps of depth in each run. Only a lookahead needs this.
  std::function<void(Accumulators&, const TileRows&)> finish = [](Accumulators& sums, const TileRows&) {
    sums.store();
  };
};

/// For each tile of rows: starts its sums, adds all the products, and finishes it.
void multiply_tiles(const TileProduct& product);

}  // namespace fusee::cpu
