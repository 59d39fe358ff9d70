// Emits the code of the kernels that attention.h describes.
#include <limits>

#include "codegen/scalar_ops.h"
#include "codegen/special_functions.h"
#include "cpu/epilogue.h"
#include "cpu/families/attention.h"

namespace fusee::cpu {
namespace {

constexpr double kMinusInfinity = -std::numeric_limits<double>::infinity();

Val log(Val x) { return emit_scalar_op(ScalarOp::kLog, x.dtype, Vals{x}); }

/// Emits one task: a block of queries of one head.
///
///   for each block of keys: pack its values
///     for each tile of queries: compute the scores
///       for each panel of those: turn them into weights against each query's running maximum, and add the weighted
///       values to the query's sums
class AttentionTask {
 public:
  AttentionTask(Scope& scope, const AttentionKernel& kernel, Val task)
      : e_(scope.emitter()),
        k_(kernel),
        batch_(task / scope(k_.query_blocks())),
        unbound_(scope),
        scope_(scope.with(kBatch, batch_)),
        first_query_(k_.query_blocks() == 1 ? e_.index(0) : task % scope_(k_.query_blocks()) * k_.config.query_block),
        rows_(codegen::block_extent(scope_, x_.queries, first_query_, k_.config.query_block)) {}

  void emit() {
    blocks_.transpose({x_.query, x_.depth, first_query_, rows_}, queries_);
    for_each_panel([&](Val r) { store(maxima_ + r, e_.constant(x_.dtype, kMinusInfinity, lanes_)); });
    if (k_.plain_softmax) {
      const Val no = e_.constant(DType::kBool, int64_t{0});
      e_.fold(0, 2, 1, {~no}, [&](Val pass, const Vals& needed) {
        const auto run_pass = [&] {
          sum_all_keys();
          const auto restart = [&] {
            return e_.fold(0, rows_, 1, {no},
                           [&](Val r, const Vals& again) { return Vals{again[0] | restart_row(r)}; });
          };
          return e_.branch(
              equal(pass, 0) & ~are_finite(sums_, rows_), restart, [&] { return Vals{no}; }, Emitter::Odds::kRarely);
        };
        return e_.branch(needed[0], run_pass, [&] { return Vals{no}; });
      });
    } else {
      sum_all_keys();
    }
    if (k_.log_totals) store_log_totals();
    const Columns columns{e_.index(0), value_width_, x_.value_width};
    emit_epilogue(scope_, k_.result, {sums_, sums_stride_, first_query_, rows_, columns},
                  [&](Val r) { return normaliser(r); });
  }

 private:
  /// Some queries of the task, from its row `row` on, and the keys of a block that any of them sees.
  struct Part {
    Val row;
    Val rows;
    Val first_key;
    Val keys;
  };

  void for_each_panel(const std::function<void(Val row)>& body) const { e_.loop(0, rows_, lanes_, body); }

  /// The part of `whole` with up to `most` queries from `row` on. A causal mask hides keys by whole panels of queries.
  Part part_of(const Part& whole, Val row, int64_t most) const {
    const Val rows = mod(x_.queries, most) == 0 ? e_.index(most) : min(whole.row + whole.rows - row, most);
    const Val end = first_query_ + row + ((rows + (lanes_ - 1)) & -lanes_);
    return {row, rows, whole.first_key, x_.causal ? min(whole.keys, end - whole.first_key) : whole.keys};
  }

  void sum_all_keys() {
    for_each_panel([&](Val r) { store(totals_ + r, e_.constant(x_.dtype, 0.0, lanes_)); });
    Val end = scope_(x_.keys);
    if (x_.causal) end = min(end, first_query_ + ((rows_ + (lanes_ - 1)) & -lanes_));
    e_.loop(0, end, kKeyBlock, [&](Val first) {
      const Part block{
          e_.index(0), rows_, first,
          x_.causal ? min(end - first, kKeyBlock) : codegen::block_extent(scope_, x_.keys, first, kKeyBlock)};
      blocks_.pack_rows({x_.value, x_.value_width, first, block.keys}, values_, value_panel_);
      const Val may_skip = blocks_.may_skip() ? may_skip_in(block) : Val();
      e_.loop(0, rows_, k_.tile_queries(), [&](Val row) {
        const Part tile = part_of(block, row, k_.tile_queries());
        if (!may_skip) return add_tile(tile, end);
        const auto is_hidden = [&] {
          return Vals{blocks_.hides(first_query_ + row, tile.rows, first, tile.keys, terms_)};
        };
        e_.when(~e_.branch(may_skip, is_hidden, [&] { return Vals{may_skip}; })[0], [&] { add_tile(tile, end); });
      });
    });
  }

  /// The first block is never skipped, since it clears the sums. Only one that the first query cannot see is tested.
  Val may_skip_in(const Part& block) const {
    const Val is_likely =
        (block.first_key > 0) & blocks_.hides(first_query_, e_.index(1), block.first_key, block.keys, terms_);
    const auto are_moderate = [&] {
      return Vals{blocks_.are_moderate({x_.query, x_.depth, first_query_, rows_}) &
                  blocks_.are_moderate({x_.key, x_.depth, block.first_key, block.keys}) &
                  blocks_.are_moderate({x_.value, x_.value_width, block.first_key, block.keys})};
    };
    return e_.branch(is_likely, are_moderate, [&] { return Vals{is_likely}; })[0];
  }

  void add_tile(const Part& tile, Val end) const {
    blocks_.compute_scores({x_.key, x_.depth, tile.first_key, max(tile.keys, 0)},
                           queries_ + tile.row * Scope(scope_)(x_.depth), tile.rows, scores_, scores_stride_);
    e_.loop(0, tile.rows, lanes_, [&](Val lane) {
      const Part panel = part_of(tile, tile.row + lane, lanes_);
      e_.when(panel.keys > 0, [&] {
        weigh(panel, scores_ + lane);
        add_values(panel, scores_ + lane, end);
      });
    });
  }

  /// Scales and masks the scores in place, as far as that is needed, and returns their maxima. A maximum ignores a NaN,
  /// which reaches the result through its weight instead.
  Val mask_scores(const Part& panel, Ptr scores) const {
    const Val first_query = first_query_ + panel.row;
    std::function<Val(Val)> mask;
    if (x_.mask) mask = blocks_.in_lanes(*x_.mask, first_query, panel.rows, panel.first_key, panel.keys, terms_);
    const auto masked = [&](Val key, bool may_be_hidden) {
      Val score = load(scores + key * scores_stride_, lanes_);
      if (!defers_scale_) score = score * x_.scale;
      if (mask) score = score + mask(key);
      if (may_be_hidden) score = select(blocks_.sees(first_query, panel.first_key + key), score, kMinusInfinity);
      if (!defers_scale_ || may_be_hidden) store(scores + key * scores_stride_, score);
      return score;
    };
    // Several chains of maxima hide the instruction's latency.
    constexpr int kChains = 4;
    const Val seen_by_all = x_.causal ? min(panel.keys, first_query - panel.first_key) : panel.keys;
    const Val unrolled = seen_by_all & -kChains;
    const Vals lowest(kChains, e_.constant(x_.dtype, kMinusInfinity, lanes_));
    const Vals chains = e_.fold(0, unrolled, kChains, lowest, [&](Val key, Vals highest) {
      for (int i = 0; i < kChains; ++i) highest[i] = max(masked(key + i, false), highest[i]);
      return highest;
    });
    const Val highest = max(max(chains[0], chains[1]), max(chains[2], chains[3]));
    if (!x_.causal && mod(x_.keys, kChains) == 0) return highest;
    return e_.fold(unrolled, panel.keys, 1, {highest},
                   [&](Val key, const Vals& so_far) { return Vals{max(masked(key, x_.causal), so_far[0])}; })[0];
  }

  void weigh(const Part& panel, Ptr scores) const {
    const Val before = load(maxima_ + panel.row, lanes_);
    const Val highest = max(mask_scores(panel, scores), before);
    store(maxima_ + panel.row, highest);
    const Val shift = select(equal(highest, kMinusInfinity), 0.0, highest);
    std::function<Val(Val)> dropout;
    if (x_.dropout)
      dropout =
          blocks_.in_lanes(*x_.dropout, first_query_ + panel.row, panel.rows, panel.first_key, panel.keys, terms_);
    const Val added = e_.fold(0, panel.keys, 1, {e_.constant(x_.dtype, 0.0, lanes_)}, [&](Val key, const Vals& so_far) {
      const Val weight = codegen::exp_of_nonpositive(load(scores + key * scores_stride_, lanes_) - shift, late_scale_);
      store(scores + key * scores_stride_, dropout ? weight * dropout(key) : weight);
      return Vals{so_far[0] + weight};
    })[0];
    const Val decay = codegen::exp_of_nonpositive(before - shift, late_scale_);
    store(totals_ + panel.row, fma(load(totals_ + panel.row, lanes_), decay, added));
    e_.when((panel.first_key > 0) & any(not_equal(decay, 1.0)), [&] {
      store(factors_, decay);
      e_.loop(0, panel.rows, 1, [&](Val r) {
        const Val factor = load(factors_ + r);
        update_sums(panel.row + r, [&](Val sum) { return sum * factor; });
      });
    });
  }

  /// Prefetches a line of each of `count` tokens from `first`.
  static void prefetch_tokens(Scope scope, const Matrix& matrix, Val first, int count, Val column) {
    if (matrix.column_stride != 1) return;
    const Val stride = scope(matrix.depth_stride);
    const Ptr start = scope.address(matrix.start) + (first * stride + column);
    for (int i = 0; i < count; ++i) prefetch(start + stride * i);
  }

  /// Returns a function that prefetches a tile's share of the next block's keys and values. In the last block it also
  /// prefetches the place of the results and the next task's queries, which a short task would wait for.
  std::function<void(const TileRows&, Val column)> prefetcher(const Part& panel, Val end) const {
    const Val is_last = panel.first_key + kKeyBlock >= end;
    const Val ends_head = first_query_ + rows_ >= Scope(scope_)(x_.queries);
    Scope next = unbound_.with(kBatch, select(is_last & ends_head, batch_ + 1, batch_));
    for (const Matrix* matrix : {&x_.query, &x_.key, &x_.value}) next.hoist(matrix->start.position);
    const Val next_key = select(is_last, 0, panel.first_key + kKeyBlock);
    const Val next_query = select(ends_head, 0, first_query_ + rows_);
    const int keys_per_row = provably_le(min(x_.keys, kKeyBlock), k_.config.query_block) ? 1 : 2;
    const Access& target = k_.result.target;
    const std::optional<Dim> result_stride = stride_along(target.position, kRow);
    const Matrix results{
        .start = {target.buffer, substitute_index(substitute_index(target.position, kRow, 0), kColumn, 0)},
        .depth_stride = result_stride.value_or(0),
        .column_stride = result_stride ? 1 : 0};
    Scope here = scope_;
    here.hoist(results.start.position);
    return [=, this](const TileRows& tile, Val column) {
      const Val row = panel.row + tile.first;
      e_.when(row * keys_per_row < kKeyBlock, [&] {
        for (const Matrix* matrix : {&x_.key, &x_.value})
          prefetch_tokens(next, *matrix, next_key + row * keys_per_row, tile.height * keys_per_row, column);
      });
      e_.when(is_last, [&] {
        prefetch_tokens(next, x_.query, next_query + row, tile.height, column);
        prefetch_tokens(here, results, first_query_ + row, tile.height, column);
      });
    };
  }

  void add_values(const Part& panel, Ptr weights, Val end) const {
    blocks_.add_up({.weights = weights,
                    .row_stride = 1,
                    .step_stride = scores_stride_,
                    .rows = panel.rows,
                    .steps = panel.keys,
                    .unrolls_evenly = mod(x_.keys, k_.config.tiles.sums.unroll) == 0,
                    .panels = values_,
                    .panel_elements = value_panel_,
                    .width = x_.value_width,
                    .target = sums_ + panel.row * sums_stride_,
                    .onto_earlier = panel.first_key > 0,
                    .prefetch = prefetcher(panel, end)});
  }

  Val are_finite(Ptr sums, Val rows) const {
    const Vals zeros = e_.fold(0, rows, 1, {e_.constant(x_.dtype, 0.0, lanes_)}, [&](Val r, const Vals& before) {
      const Vals in_row =
          e_.fold(0, value_width_, lanes_, {e_.constant(x_.dtype, 0.0, lanes_)}, [&](Val i, const Vals& z) {
            Val sum = load(sums + (r * sums_stride_ + i), lanes_);
            if (mod(x_.value_width, lanes_) != 0)
              sum = select(e_.first_lanes(min(value_width_ - i, lanes_), lanes_), sum, 0.0);
            return Vals{z[0] + sum * 0.0};
          });
      return Vals{before[0] + in_row[0]};
    });
    return ~any(is_nan(zeros[0]));
  }

  /// Separate ops normalise the weights before they sum the values, so their sums overflow later than ours. Returns
  /// whether the row's sums are not finite though its weights are. Such a row starts a second pass from the logarithm
  /// of its total, which normalises its weights. Any other row starts afresh, and gets the same bits again.
  Val restart_row(Val r) const {
    const Val total = load(totals_ + r);
    const Val overflowed = ~are_finite(sums_ + r * sums_stride_, e_.index(1)) & (total > 0.0);
    store(maxima_ + r, select(overflowed, load(maxima_ + r) + log(total) * (1 / late_scale_), kMinusInfinity));
    return overflowed;
  }

  void store_log_totals() const {
    for_each_panel([&](Val r) {
      const Val total = load(totals_ + r, lanes_);
      store(maxima_ + r, select(equal(total, 0.0), 0.0, load(maxima_ + r, lanes_) * late_scale_ + log(total)));
    });
    const Columns queries{first_query_, first_query_ + rows_, x_.queries};
    emit_epilogue(scope_, *k_.log_totals, {maxima_, e_.index(0), e_.index(0), e_.index(1), queries});
  }

  /// Returns a function that divides a row's sums by its total weight. The total is 0 if every score was -infinity,
  /// and NaN if a score was NaN or +infinity.
  std::function<Val(Val)> normaliser(Val r) const {
    Val total = load(totals_ + r);
    const Val gives_zeros = k_.plain_softmax ? equal(Scope(scope_)(x_.keys), 0) : equal(total, 0.0);
    if (k_.nan_guard) {
      e_.when(is_nan(total), [&] { sum_with_zero_weights(r); }, Emitter::Odds::kRarely);
      total = select(total > 0.0, total, 1.0);
    }
    // A block that was not skipped may have changed the sign of a zero.
    return [gives_zeros, reciprocal = 1.0 / total, may_skip = blocks_.may_skip()](Val sums) {
      return select(gives_zeros, 0.0, (may_skip ? sums + 0.0 : sums) * reciprocal);
    };
  }

  /// Sums the values with weights of zero. The result is 0, except NaN in each column that has a non-finite value.
  void sum_with_zero_weights(Val r) const {
    Scope scope = scope_;
    const Ptr values = scope.address(x_.value.start);
    const Val key_stride = scope(x_.value.depth_stride);
    const Val column_stride = scope(x_.value.column_stride);
    const Val keys = x_.causal ? min(scope(x_.keys), first_query_ + r + 1) : scope(x_.keys);
    e_.loop(0, value_width_, 1, [&](Val column) {
      const Vals sum = e_.fold(0, keys, 1, {e_.constant(x_.dtype, 0.0)}, [&](Val key, const Vals& so_far) {
        return Vals{so_far[0] + load(values + (key * key_stride + column * column_stride)) * 0.0};
      });
      store(sums_ + (r * sums_stride_ + column), sum[0]);
    });
  }

  void update_sums(Val r, const std::function<Val(Val)>& update) const {
    const Ptr row = sums_ + r * sums_stride_;
    e_.loop(0, value_width_, lanes_, [&](Val i) { store(row + i, update(load(row + i, lanes_))); });
  }

  Emitter& e_;
  const AttentionKernel& k_;
  const AttentionOperands& x_ = k_.x;
  const Val batch_;
  const Scope unbound_;
  Scope scope_;
  const Val first_query_;
  const Val rows_;
  const AttentionBlocks blocks_{scope_, x_, k_.config.tiles};
  /// Without a mask, scores and maxima stay unscaled, and the exponential applies the scale at no cost.
  const bool defers_scale_ = !x_.mask && x_.scale >= 0x1p-20 && x_.scale <= 1;
  const double late_scale_ = defers_scale_ ? x_.scale : 1;
  const int lanes_ = x_.lanes();
  const int64_t scores_stride_ = k_.scores_stride();
  const int64_t value_panel_ = AttentionBlocks::panel_elements(kKeyBlock, x_.dtype);
  const AttentionKernel::Scratch layout_ = k_.scratch();
  const Ptr queries_ = scope_.scratch(layout_.queries, x_.dtype);
  const Ptr values_ = scope_.scratch(layout_.values, x_.dtype);
  const Ptr scores_ = scope_.scratch(layout_.scores, x_.dtype);
  const Ptr terms_ = scope_.scratch(layout_.terms, x_.dtype);
  const Ptr sums_ = scope_.scratch(layout_.sums, x_.dtype);
  const Ptr maxima_ = scope_.scratch(layout_.maxima, x_.dtype);
  const Ptr totals_ = scope_.scratch(layout_.totals, x_.dtype);
  const Ptr factors_ = scope_.scratch(layout_.factors, x_.dtype);
  const Val value_width_ = scope_(x_.value_width);
  const Val sums_stride_ = scope_(k_.sums_stride());
};

}  // namespace

void AttentionKernel::emit(Scope& scope, Val task) const { AttentionTask(scope, *this, task).emit(); }

}  // namespace fusee::cpu
