#include "cpu/families/matmul_left_side.h"

#include <bit>

#include "cpu/tile/encodings.h"

namespace fusee::cpu {

LeftSide::LeftSide(const Scope& scope, const MatMulKernel& kernel, Val first_row, Val rows, Val reuses_scratch)
    : e_(scope.emitter()), scope_(scope), k_(kernel), first_row_(first_row), rows_(rows) {
  row_pointers_ = scope_.scratch(layout_.row_pointers, DType::kI64);
  stale_ = reuses_scratch && widens_ && k_.keeps_left_copy() ? ~reuses_scratch : e_.constant(DType::kBool, int64_t{1});
  if (!transposes_) e_.when(stale_, [&] { find_rows(); });
}

void LeftSide::prepare(Val first_depth, Val depth) const {
  if (transposes_) transpose(first_depth, depth);
  if (widens_) e_.when(stale_, [&] { widen(first_depth, depth); });
}

Run LeftSide::run(const TileRows& tile, Val tap, Val first_depth) const {
  Scope scope = scope_;
  Run run{.row_stride = transposes_ ? e_.index(shape_.rows) : scope(k_.left_stride),
          .interleaved = widens_ ? shape_.rows : 0,
          .encoding = widens_ ? widened(k_.encoding) : k_.encoding};
  Ptr start;
  if (transposes_) start = scope.scratch(layout_.left_tiles, k_.dtype) + tile.ordinal * scope(k_.left_tile_stride());
  if (widens_) start = in_copy(scope, tile, tap, first_depth);
  for (int r = 0; r < tile.height; ++r) {
    run.rows.push_back(start.ir ? start + r * (widens_ ? shape_.unroll : 1)
                                : in_memory(scope, tap * k_.padded_rows() + tile.first, r, first_depth));
  }
  return run;
}

Val LeftSide::is_padding(Val tap, Val row) const {
  Scope scope = scope_;
  return equal(load(row_pointers_ + (tap * k_.padded_rows() + row)),
               address_of(scope.scratch(layout_.zeros, k_.dtype)));
}

/// Fills the table of row pointers. Rows past the block's end repeat its last row, and rows in the padding point at
/// zeros.
void LeftSide::find_rows() const {
  const int width = panel_width(k_.dtype);
  Scope scope = scope_;
  const Ptr zeros = scope.scratch(layout_.zeros, k_.dtype);
  if (!k_.left_bounds.empty()) {
    constexpr int kEachByte = 0x01010101;
    const Val fill =
        k_.padding ? convert(load(scope.address(*k_.padding)), k_.dtype) * kEachByte : e_.constant(k_.dtype, 0.0);
    e_.loop(0, scope(k_.depth), width, [&](Val d) { store(zeros + d, splat(fill, width)); });
  }
  e_.loop(0, count_tiles(shape_, rows_) * shape_.rows, 1, [&](Val r) {
    Scope row = scope.with(kRow, first_row_ + min(r, rows_ - 1));
    row.hoist(k_.left.position);
    for (const auto& bound : k_.left_bounds) row.hoist(bound.position);
    e_.loop(0, k_.taps, 1, [&](Val tap) {
      Scope at = row.with(kTap, tap);
      Val inside;
      for (const auto& bound : k_.left_bounds) {
        const Val position = at(bound.position);
        inside = both(inside, (position >= 0) & (position < at(bound.extent)));
      }
      const Ptr start = at.address(k_.left);
      store(row_pointers_ + (tap * k_.padded_rows() + r), address_of(inside ? select(inside, start, zeros) : start));
    });
  });
}

/// Each tile becomes [depth, tile.rows]. A store reaches into the next step's place, which is written after it.
void LeftSide::transpose(Val first_depth, Val depth) const {
  constexpr int64_t kLinesAtOnce = 8;  // The lines may all map to one cache set.
  const int lanes = static_cast<int>(std::bit_ceil<unsigned>(shape_.rows));
  Scope scope = scope_.with(kRow, first_row_);
  const Val stride = scope(k_.left_stride);
  const Ptr source = scope.address(k_.left) + first_depth * stride;
  const Val rows_left = scope(k_.rows) - first_row_;
  const Ptr tiles = scope.scratch(layout_.left_tiles, k_.dtype);
  const Val tile_stride = scope(k_.left_tile_stride());
  e_.loop(0, depth, kLinesAtOnce, [&](Val begin) {
    for_each_tile(shape_, rows_, [&](const TileRows& tile) {
      const auto move = [&](Val mask) {
        e_.loop(begin, min(begin + kLinesAtOnce, depth), 1, [&](Val d) {
          store(tiles + (tile.ordinal * tile_stride + d * shape_.rows),
                load(source + (d * stride + tile.first), lanes, mask));
        });
        return Vals();
      };
      const Val count = rows_left - tile.first;
      e_.branch(count >= lanes, [&] { return move({}); }, [&] { return move(e_.first_lanes(max(count, 0), lanes)); });
    });
  });
}

void LeftSide::widen(Val first_depth, Val depth) const {
  const int words = shape_.unroll / 2;
  std::vector<int> in_turns;
  for (int i = 0; i < words; ++i) in_turns.insert(in_turns.end(), {i, words + i});
  const Val whole = depth & -words;
  for_each_tile(shape_, rows_, [&](const TileRows& tile) {
    e_.loop(0, k_.taps * tile.height, 1, [&](Val line) {
      Scope scope = scope_;
      const Val tap = k_.taps == 1 ? e_.index(0) : line / tile.height;
      const Val r = line - tap * tile.height;
      const Ptr source = in_memory(scope, tap * k_.padded_rows() + tile.first + r, 0, first_depth);
      const Ptr target = in_copy(scope, tile, tap, first_depth) + r * shape_.unroll;
      const auto copy_piece = [&](Val first, Val mask) {
        const std::array<Val, 2> wide = widen_step(load(source + first, words, mask), k_.encoding, Side::kLeft);
        store(target + first * (2 * shape_.rows), pick_lanes(wide[0], wide[1], in_turns));
      };
      e_.loop(0, whole, words, [&](Val first) { copy_piece(first, {}); });
      if (mod(k_.depth, words) == 0) return;
      e_.when(whole < depth, [&] { copy_piece(whole, e_.first_lanes(depth - whole, words)); });
    });
  });
}

Ptr LeftSide::in_memory(Scope& scope, Val entry, int row, Val first_depth) const {
  return pointer_to(load(row_pointers_ + entry + row), k_.dtype) + first_depth * scope(k_.left_stride);
}

/// The copy is [blocks of depth or taps, tiles, pieces, rows of a tile, unroll].
Ptr LeftSide::in_copy(Scope& scope, const TileRows& tile, Val tap, Val first_depth) const {
  const Val steps_before = k_.taps > 1            ? tap * scope(k_.left_copy_steps())
                           : k_.keeps_left_copy() ? first_depth
                                                  : e_.index(0);
  const Val block = steps_before * k_.padded_rows();
  return scope.scratch(layout_.left_copy, k_.dtype) +
         (block + tile.ordinal * scope(k_.left_copy_steps() * shape_.rows)) * 2;
}

}  // namespace fusee::cpu
