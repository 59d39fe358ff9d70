// Emits the code of the kernels that matmul.h describes.
#include <utility>

#include "cpu/epilogue.h"
#include "cpu/families/matmul.h"
#include "cpu/families/matmul_left_side.h"
#include "cpu/tile/packing.h"
#include "cpu/tile/tile.h"
#include "shape/integer.h"

namespace fusee::cpu {
namespace {

/// Where a block of rows and columns starts.
struct Place {
  Val batch;
  Val row;
  Val column;
};

Place place_of(Scope& scope, const MatMulKernel& k, Val task) {
  const Val zero = scope.emitter().index(0);
  const auto take = [&](const Dim& count) {
    if (count == 1) return zero;
    const Val digit = task % scope(count);
    task = task / scope(count);
    return digit;
  };
  Place place;
  if (k.config.rows_first) place.row = take(k.row_blocks()) * k.config.tiling.row_block;
  place.column = take(k.column_blocks()) * k.config.tiling.column_block;
  if (!k.config.rows_first) place.row = take(k.row_blocks()) * k.config.tiling.row_block;
  place.batch = k.batches == 1 ? zero : task;
  return place;
}

/// Emits a block of rows and columns of one batch.
///
///   for each piece of a long sum
///     for each block of depth: copy the left side, if it is transposed or must be widened
///       for each tile of columns: copy the right side, if it is not packed or must be widened
///         for each tile of rows: add the products to the block's sums
///   run the epilogue on the sums
class MatMulBlock {
 public:
  /// `next` is the block that will probably follow.
  MatMulBlock(Scope& scope, const MatMulKernel& kernel, const Place& here, const Place& next, Val rows)
      : e_(scope.emitter()), scope_(scope), k_(kernel), here_(here), next_(next), rows_(rows) {
    next_right_ = right_side(scope_.with(kBatch, next_.batch));
    scope_.bind(kBatch, here_.batch);
    right_ = right_side(scope_);
    end_column_ = here_.column + block_extent(scope_, k_.columns, here_.column, config_.tiling.column_block);
  }

  /// `reuses_scratch` is as for LeftSide.
  void emit(Val reuses_scratch = {}) {
    const LeftSide left(scope_, k_, here_.row, rows_, reuses_scratch);
    const Val depth = scope_(k_.depth);
    k_.may_sum_in_pieces() ? sum_in_pieces(left, depth) : sum(left, e_.index(0), depth);
    if (from_registers_) return;
    const Columns columns{here_.column, end_column_, k_.columns};
    emit_epilogue(scope_, k_.epilogue, {sums_, e_.index(k_.sums_stride()), here_.row, rows_, columns});
  }

 private:
  /// How a tile steps through its panels, in elements.
  struct Panels {
    std::vector<Ptr> starts;
    Val tap_stride;
    Val depth_stride;
  };

  /// Panels are addressed in words, and any other right side in its own elements.
  Ptr right_side(Scope scope) const {
    const Ptr start = scope.address(k_.right.start);
    return k_.packed ? start.as(k_.dtype) : start;
  }

  Panels widen_right(Scope& scope, Panels panels, Val depth) const {
    Ptr target = scope.scratch(layout_.wide_panels, k_.dtype);
    for (Ptr& panel : panels.starts) {
      widen_panel(panel, depth * k_.taps, target, k_.encoding);
      panel = std::exchange(target, target + depth * (k_.taps * 2 * width_));
    }
    panels.tap_stride = panels.tap_stride * 2;
    return panels;
  }

  /// Sets the block's sums to those over the steps of depth from `begin` to `end`.
  void sum(const LeftSide& left, Val begin, Val end) {
    if (config_.depth_block == 0) return multiply(left, begin, end - begin, e_.constant(DType::kBool, int64_t{0}));
    // With no depth at all, one pass must still clear the sums.
    e_.loop(begin, max(end, begin + 1), config_.depth_block,
            [&](Val first) { multiply(left, first, min(end - first, config_.depth_block), first > begin); });
  }

  /// A depth that turns out to be short is one piece, and costs no more than a few tests.
  void sum_in_pieces(const LeftSide& left, Val depth) {
    const int64_t piece = kSumPiece / k_.step_elements();
    const Val is_long = depth > kLongestSum / k_.step_elements();
    e_.loop(0, select(is_long, depth, 1), piece, [&](Val begin) {
      sum(left, begin, select(is_long, min(begin + piece, depth), depth));
      e_.when(is_long, [&] { add_earlier_pieces(begin > 0); }, Emitter::Odds::kRarely);
    });
  }

  /// Adds the block's sums to its totals, if there are any yet, and sets both to the result.
  void add_earlier_pieces(Val has_totals) const {
    Scope scope = scope_;
    const Ptr totals = scope.scratch(layout_.totals, DType::kF64);
    const int lanes = e_.lanes(DType::kF64);
    e_.loop(0, rows_, 1, [&](Val row) {
      e_.loop(0, end_column_ - here_.column, lanes, [&](Val column) {
        const Val at = row * k_.sums_stride() + column;
        const Val total =
            convert(load(sums_ + at, lanes), DType::kF64) + select(has_totals, load(totals + at, lanes), 0.0);
        store(totals + at, total);
        store(sums_ + at, convert(total, k_.dtype));
      });
    });
  }

  /// With `resume`, the products are added to the block's sums.
  void multiply(const LeftSide& left, Val first_depth, Val depth, Val resume) {
    left.prepare(first_depth, depth);
    if (k_.right_offsets) list_depth_offsets(first_depth, depth);
    const int widening = widens_ ? 2 : 1;
    const Val steps = depth * widening;
    e_.loop(here_.column, end_column_, k_.tile_columns(), [&](Val column) {
      Scope scope = scope_;
      Panels panels = k_.packed ? packed_panels(scope, first_depth, column) : pack(scope, first_depth, depth, column);
      if (widens_) panels = widen_right(scope, panels, depth);
      std::optional<Lookahead> lookahead;
      if (config_.prefetch) lookahead = look_ahead(scope, first_depth, depth, column);
      const auto run = [&](const TileRows& tile, Val tap) {
        Run run = left.run(tile, tap, first_depth);
        run.panel_stride = panels.depth_stride;
        run.depth = steps;
        run.unrolls_evenly =
            mod(k_.depth * widening, k_.tile().unroll) == 0 && config_.depth_block % k_.tile().unroll == 0;
        for (const Ptr& panel : panels.starts) run.panels.push_back(panel + tap * panels.tap_stride);
        return run;
      };
      const auto finish_tile = [&](Accumulators& sums, const TileRows& tile) {
        from_registers_ ? finish(scope, sums, tile, column) : sums.store();
      };
      multiply_tiles({.tile = k_.tile(),
                      .rows = rows_,
                      .taps = k_.taps,
                      .runs_of = [&](const TileRows& tile) { return [&](Val tap) { return run(tile, tap); }; },
                      .sums_at = [&](Val row) { return sums_at(row, column); },
                      .sums_stride = e_.index(k_.sums_stride()),
                      .resume = resume,
                      .lookahead = lookahead ? &*lookahead : nullptr,
                      .steps = steps,
                      .finish = finish_tile});
      if (k_.skips_padding) e_.loop(0, rows_, 1, [&](Val row) { take_out_padding(left, row, column, run); });
    });
  }

  Ptr sums_at(Val row, Val column) const { return sums_ + (row * k_.sums_stride() + (column - here_.column)); }

  /// Tiles multiply the padding's zeros too. That turns a non-finite weight into NaN, and changes nothing else. So a
  /// NaN in a row with padding is summed again without the padding.
  void take_out_padding(const LeftSide& left, Val row, Val column,
                        const std::function<Run(const TileRows&, Val tap)>& run) const {
    const Ptr target = sums_at(row, column);
    const int panels = k_.tile().panels;
    const auto sum_again = [&] {
      Accumulators sums(target, e_.index(0), 1, panels, e_.constant(DType::kBool, int64_t{0}));
      const auto run_inside = [&](Val tap) {
        Run inside = run({row, row, 1}, tap);
        inside.depth = select(left.is_padding(tap, row), 0, inside.depth);
        inside.unrolls_evenly = true;
        return inside;
      };
      sums.add_products(k_.taps, run_inside, 1);
      for (int p = 0; p < panels; ++p) {
        const Val first_try = load(target + p * width_, width_);
        store(target + p * width_, select(is_nan(first_try), sums.of_panel(p)[0], first_try));
      }
    };
    // The first tap and the last are opposite corners of the window.
    e_.when(left.is_padding(e_.index(0), row) | left.is_padding(e_.index(k_.taps - 1), row), [&] {
      Val all_panels = load(target, width_);
      for (int p = 1; p < panels; ++p) all_panels = all_panels + load(target + p * width_, width_);
      e_.when(any(is_nan(all_panels)), sum_again, Emitter::Odds::kRarely);
    });
  }

  /// Whether the epilogue runs on the sums in registers. Storing and reloading a short sum would take much of its time.
  /// Padded rows and panels repeat the last real one.
  bool ends_in_registers() const {
    constexpr int64_t kShortSum = 128;
    constexpr int64_t kFewResults = 4096;  // So few results would not repay compiling the longer code.
    if (provably_le(k_.batches * k_.rows * k_.columns, kFewResults)) return false;
    return config_.depth_block == 0 && provably_le(k_.depth * k_.taps, kShortSum) && mod(k_.columns, width_) == 0 &&
           !k_.packs_left() && !k_.skips_padding && is_short(k_.epilogue);
  }

  void finish(Scope& scope, const Accumulators& sums, const TileRows& tile, Val column) const {
    const std::optional<int64_t> rows = known(rows_);
    const int64_t tiles = ceil_quotient(rows.value_or(0), k_.tile().rows);
    const bool exact = rows && tiles * k_.tile().rows - *rows <= (k_.tile().ragged == 1 ? tiles : 0);
    for (int p = 0; p < k_.tile().panels; ++p) {
      emit_epilogue(scope, k_.epilogue, {panel_column(scope, column, p), width_}, here_.row + tile.first,
                    sums.of_panel(p), exact ? Val() : here_.row + rows_ - 1);
    }
  }

  /// The first column of a tile's panel. Panels past the matrix's end repeat its last panel.
  Val panel_column(Scope& scope, Val column, int panel) const {
    return panel == 0 ? column : within_panels(scope, column + panel * width_, k_.columns, k_.dtype);
  }

  /// The right side's element at this depth, in the first column of a panel.
  Ptr right_at(Scope& scope, Ptr right, Val depth, Val column) const {
    if (k_.packed) return right + (column * scope(k_.depth * k_.taps) + depth * width_);
    return right + (column * scope(k_.right.column_stride) + depth * scope(k_.right.depth_stride * k_.step_elements()));
  }

  Panels packed_panels(Scope& scope, Val first_depth, Val column) const {
    Panels panels{{}, scope(k_.depth * width_), e_.index(width_)};
    for (int p = 0; p < k_.tile().panels; ++p) {
      panels.starts.push_back(right_at(scope, right_, first_depth, panel_column(scope, column, p)));
    }
    return panels;
  }

  /// Whether a column's taps and depth are one run in memory with the taps innermost, as PyTorch stores filters.
  bool taps_innermost() const {
    return k_.taps > 1 && !is_narrow(k_.encoding) && k_.right.tap_stride == 1 && k_.right.depth_stride == k_.taps;
  }

  void list_depth_offsets(Val first_depth, Val depth) const {
    const Ptr offsets = Scope(scope_).scratch(layout_.depth_offsets, DType::kI64);
    e_.loop(0, depth, 1,
            [&](Val d) { store(offsets + d, scope_.with(kDepth, first_depth + d)(k_.right_offsets->of_depth)); });
  }

  Panels pack(Scope& scope, Val first_depth, Val depth, Val column) const {
    const Matrix& right = k_.right;
    const Ptr target = scope.scratch(layout_.panels, k_.dtype);
    const Val panel_elements = depth * k_.taps * width_;
    Panels panels{{}, depth * width_, e_.index(width_)};
    Slab slab{right_ + first_depth * scope(right.depth_stride * k_.step_elements()),
              right.depth_stride,
              right.column_stride,
              depth,
              column,
              k_.columns};
    if (k_.right_offsets) {
      const ListedSlab listed{right_, scope.scratch(layout_.depth_offsets, DType::kI64),
                              depth,  k_.right_offsets->of_column,
                              column, k_.columns};
      pack_panels(scope, listed, k_.tile().panels, target, panel_elements);
    } else if (taps_innermost()) {
      slab.depth_stride = 1;
      slab.depth = depth * k_.taps;
      panels = {{}, e_.index(width_), e_.index(width_ * k_.taps)};
      pack_panels(scope, slab, k_.tile().panels, target, panel_elements);
    } else {
      const Val tap_stride = scope(right.tap_stride);
      e_.loop(0, k_.taps, 1, [&](Val tap) {
        Scope inner = scope;
        Slab one_tap = slab;
        one_tap.start = slab.start + tap * tap_stride;
        pack_panels(inner, one_tap, k_.tile().panels, target + tap * panels.tap_stride, panel_elements);
      });
    }
    for (int p = 0; p < k_.tile().panels; ++p) panels.starts.push_back(target + panel_elements * p);
    return panels;
  }

  /// Spreads the fetching of the part of the right side that comes next over all the tiles that use this part.
  Lookahead look_ahead(Scope& scope, Val first_depth, Val depth, Val column) const {
    const Val next_column = column + k_.tile_columns();
    const Val next_depth = first_depth + depth;
    const Ptr next = select(next_column < end_column_, right_at(scope, right_, first_depth, next_column),
                            select(next_depth < scope(k_.depth), right_at(scope, right_, next_depth, here_.column),
                                   right_at(scope, next_right_, e_.index(0), next_.column)));
    const Val column_stride = scope(k_.packed ? k_.depth * k_.taps : k_.right.column_stride);
    const Val depth_stride = scope(k_.packed ? Dim(width_) : k_.right.depth_stride);
    const bool transposed = !k_.packed && (k_.right.depth_stride == 1 || taps_innermost());
    // In the right side's own layout, a line of narrow elements holds more of one column, or more columns.
    const int step = k_.packed ? 1 : k_.step_elements();
    const auto fetch = [=, width = width_, panels = k_.tile().panels, widens = widens_](Val line) {
      if (widens) line = line >> 1;
      const auto fetch_at = [&](Val offset) {
        for (int p = 0; p < panels; ++p) prefetch(next + offset + column_stride * (p * width));
      };
      if (transposed) return fetch_at((line & (width - 1)) * column_stride + (line & -width) * step);
      for (int i = 0; i < step; ++i) fetch_at((line * step + i) * depth_stride);
    };
    return {k_.tile(), rows_, k_.rows, config_.tiling.row_block, fetch};
  }

  Emitter& e_;
  Scope& scope_;
  const MatMulKernel& k_;
  const MatMulKernel::Config& config_ = k_.config;
  const MatMulKernel::Scratch layout_ = k_.scratch();
  const int width_ = panel_width(k_.dtype);
  const Ptr sums_ = scope_.scratch(layout_.sums, k_.dtype);
  const bool widens_ = k_.widens(e_.target());
  const bool from_registers_ = ends_in_registers();
  Place here_;
  Place next_;
  Val rows_;
  Ptr right_;
  Ptr next_right_;
  Val end_column_;
};

}  // namespace

void MatMulKernel::emit(Scope& scope, Val task) const {
  const Place here = place_of(scope, *this, task);
  const Place next = place_of(scope, *this, task + 1);
  const Val height = block_extent(scope, rows, here.row, config.tiling.row_block);
  MatMulBlock(scope, *this, here, next, height).emit(scope.emitter().follows_previous(task) & (here.column > 0));
}

void MatMulKernel::emit_rows(const Scope& scope, Val first, const Dim& count) const {
  Emitter& e = scope.emitter();
  Scope outer = scope;
  const Val width = outer(columns);
  e.loop(0, outer(count), config.tiling.row_block, [&](Val row) {
    e.loop(0, width, config.tiling.column_block, [&](Val column) {
      Scope inner = outer;
      const Place here{e.index(0), first + row, column};
      MatMulBlock(inner, *this, here, here, block_extent(inner, count, row, config.tiling.row_block)).emit();
    });
  });
}

}  // namespace fusee::cpu
