#include "cpu/tile/tile.h"

#include <bit>
#include <utility>

#include "shape/integer.h"

namespace fusee::cpu {
namespace {

/// Adds to `sums` the products of `steps` steps of depth, starting at `first`.
void multiply_add(const Run& run, Val first, int steps, Vals& sums) {
  const int width = panel_width(run.panels[0].dtype);
  for (int step = 0; step < steps; ++step) {
    Vals right;
    for (const Ptr& panel : run.panels) {
      right.push_back(load(panel + first * run.panel_stride + run.panel_stride * step, width));
    }
    auto sum = sums.begin();
    const Val along_rows = run.interleaved == 0 ? first * run.row_stride : first * run.interleaved;
    for (const Ptr& row : run.rows) {
      const Val left = splat(load(row + along_rows + run.row_stride * step), width);
      for (const Val& line : right) {
        *sum = add_step(left, line, *sum, run.encoding);
        ++sum;
      }
    }
  }
}

}  // namespace

Val count_tiles(const Tile& tile, Val rows) { return (rows + (tile.rows - 1)) / tile.rows; }

void for_each_tile(const Tile& tile, Val rows, const std::function<void(const TileRows&)>& body) {
  Emitter& e = *rows.emitter;
  const Val tiles = count_tiles(tile, rows);
  const int height = tile.rows - tile.ragged;
  const Val tall = tile.ragged == 0 ? tiles : (max(rows - tiles * height, 0) + (tile.ragged - 1)) / tile.ragged;
  e.loop(0, tall, 1, [&](Val i) { body({i, i * tile.rows, tile.rows}); });
  if (tile.ragged > 0) e.loop(tall, tiles, 1, [&](Val i) { body({i, i * height + tall * tile.ragged, height}); });
}

Lookahead::Lookahead(const Tile& tile, Val rows, const Dim& all_rows, int64_t row_block, std::function<void(Val)> fetch)
    : fetch(std::move(fetch)) {
  const int64_t usual_rows = std::min(all_rows.is_constant() ? all_rows.constant() : INT64_MAX, row_block);
  lines_per_iteration = static_cast<int>(ceil_quotient(tile.unroll, ceil_quotient(usual_rows, tile.rows)));
  const Val tiles = count_tiles(tile, rows);
  pace = (tiles + (kOne - 1)) / tiles;
  // With a symbolic number of rows, there may be so few that one tile must prefetch everything.
  if (!all_rows.is_constant() && lines_per_iteration < tile.unroll)
    needs_more = tiles * lines_per_iteration < tile.unroll;
}

Accumulators::Accumulators(Ptr block, Val stride, int height, int panels, Val resume)
    : block_(block), stride_(stride), panels_(panels) {
  Emitter& e = *block.emitter;
  const int width = panel_width(block.dtype);
  const Vals zeros(static_cast<size_t>(height) * panels, e.constant(block.dtype, 0.0, width));
  const auto stored = [&] {
    Vals sums;
    for (size_t i = 0; i < zeros.size(); ++i) sums.push_back(load(address(i), width));
    return sums;
  };
  sums_ = e.branch(resume, stored, [&] { return Vals(zeros); });
}

void Accumulators::add_products(int64_t count, const std::function<Run(Val)>& run_at, int unroll,
                                const Lookahead* lookahead, Val steps_before) {
  Emitter& e = *block_.emitter;
  // The loop carries the lookahead's position as one more value after the sums.
  if (lookahead) sums_.push_back(steps_before * lookahead->pace);
  sums_ = e.fold(0, count, 1, sums_, [&](Val i, const Vals& entering) {
    const Run run = run_at(i);
    const Val unrolled = run.unrolls_evenly ? run.depth : run.depth - run.depth % unroll;
    Vals state = e.fold(0, unrolled, unroll, entering, [&](Val first, Vals sums) {
      if (lookahead) {
        const Val line = sums.back() >> std::countr_zero<unsigned>(Lookahead::kOne);
        for (int ahead = 0; ahead < lookahead->lines_per_iteration; ++ahead) lookahead->fetch(line + ahead);
        if (lookahead->needs_more) {
          const auto fetch_the_rest = [&] {
            for (int ahead = lookahead->lines_per_iteration; ahead < unroll; ++ahead) lookahead->fetch(line + ahead);
          };
          e.when(lookahead->needs_more, fetch_the_rest);
        }
        sums.back() = sums.back() + lookahead->pace * unroll;
      }
      multiply_add(run, first, unroll, sums);
      return sums;
    });
    if (run.unrolls_evenly) return state;
    Run last_piece = run;
    if (const int apart = std::exchange(last_piece.interleaved, 0); apart > 0) {
      for (Ptr& row : last_piece.rows) row = row + unrolled * (apart - 1);
    }
    return e.fold(unrolled, run.depth, 1, state, [&](Val step, Vals sums) {
      multiply_add(last_piece, step, 1, sums);
      return sums;
    });
  });
  if (lookahead) sums_.pop_back();
}

void Accumulators::add_stored(Val onto_earlier) {
  const auto with_stored = [&] {
    Vals sums;
    for (size_t i = 0; i < sums_.size(); ++i) sums.push_back(sums_[i] + load(address(i), sums_[i].lanes));
    return sums;
  };
  sums_ = block_.emitter->branch(onto_earlier, with_stored, [&] { return sums_; });
}

void Accumulators::store() const {
  for (size_t i = 0; i < sums_.size(); ++i) codegen::store(address(i), sums_[i]);
}

Vals Accumulators::of_panel(int panel) const {
  Vals sums;
  for (size_t i = panel; i < sums_.size(); i += panels_) sums.push_back(sums_[i]);
  return sums;
}

Ptr Accumulators::address(size_t sum) const {
  return block_ + (stride_ * (sum / panels_) + sum % panels_ * panel_width(block_.dtype));
}

void multiply_tiles(const TileProduct& product) {
  const Val resume = product.resume ? product.resume : product.rows.emitter->constant(DType::kBool, int64_t{0});
  for_each_tile(product.tile, product.rows, [&](const TileRows& tile) {
    const std::function<Run(Val)> run_at = product.runs_of(tile);
    Accumulators sums(product.sums_at(tile.first), product.sums_stride, tile.height, product.tile.panels, resume);
    sums.add_products(product.taps, run_at, product.tile.unroll, product.lookahead,
                      product.steps ? tile.ordinal * product.steps * product.taps : Val());
    product.finish(sums, tile);
  });
}

}  // namespace fusee::cpu
