// Emits the code of the kernels that attention.h describes.
#include <limits>

#include "codegen/evaluator.h"
#include "codegen/scalar_ops.h"
#include "cpu/epilogue.h"
#include "cpu/families/attention.h"
#include "cpu/tile/packing.h"
#include "cpu/tile/tile.h"
#include "shape/integer.h"

namespace fusee::cpu {
namespace {

constexpr double kMinusInfinity = -std::numeric_limits<double>::infinity();

Val exp(Val x) { return emit_scalar_op(ScalarOp::kExp, x.dtype, Vals{x}); }

/// Emits one task: a block of queries of one head. For each block of keys it computes the scores, turns them into
/// weights against each row's running maximum, and adds the weighted values to the row's sums.
class AttentionTask {
 public:
  AttentionTask(Scope& scope, const AttentionKernel& kernel, Val task)
      : e_(scope.emitter()), scope_(scope), k_(kernel) {
    const Val blocks = scope_(k_.query_blocks());
    scope_.bind(kBatch, task / blocks);
    first_query_ = k_.query_blocks() == 1 ? e_.index(0) : task % blocks * k_.config.query_block;
    rows_ = min(scope_(k_.queries) - first_query_, k_.config.query_block);
  }

  void emit() {
    e_.loop(0, rows_, 1, [&](Val r) { store(maxima_ + r, e_.constant(k_.dtype, kMinusInfinity)); });
    if (k_.attributes.plain_softmax) {
      const Val no = e_.constant(DType::kBool, int64_t{0});
      e_.fold(0, 2, 1, {~no}, [&](Val /*pass*/, const Vals& needed) {
        const auto run_pass = [&] {
          sum_all_keys();
          return e_.fold(0, rows_, 1, {no}, [&](Val r, const Vals& again) { return Vals{again[0] | restart_row(r)}; });
        };
        return e_.branch(needed[0], run_pass, [&] { return Vals{no}; });
      });
    } else {
      sum_all_keys();
    }
    e_.loop(0, rows_, 1, [&](Val r) { finish_row(r); });
    const Columns columns{e_.index(0), value_width_, k_.value_width};
    emit_epilogue(scope_, k_.result, {sums_, sums_stride_, first_query_, rows_, columns});
  }

 private:
  void sum_all_keys() {
    e_.loop(0, rows_, 1, [&](Val r) { store(totals_ + r, e_.constant(k_.dtype, 0.0)); });
    Val end = scope_(k_.keys);
    if (k_.attributes.causal)
      end = min(end, (first_query_ / AttentionKernel::kCausalBlock + 1) * AttentionKernel::kCausalBlock);
    const bool one_block = provably_le(k_.keys, AttentionKernel::kKeyBlock);
    e_.loop(0, one_block ? e_.index(1) : end, AttentionKernel::kKeyBlock, [&](Val first) {
      const Val count = one_block ? end : min(end - first, AttentionKernel::kKeyBlock);
      compute_scores(first, count);
      e_.loop(0, rows_, 1, [&](Val r) { weigh_row(r, first, count); });
      add_values(first, count);
    });
  }

  /// Separate ops normalise the weights before they sum the values, so their sums overflow later than ours. Returns
  /// whether the row's sums are not finite though its weights are. Such a row starts a second pass from the logarithm
  /// of its total, which normalises its weights. Any other row starts afresh, and gets the same bits again.
  Val restart_row(Val r) {
    const Vals zeros =
        e_.fold(0, value_width_, width_, {e_.constant(k_.dtype, 0.0, width_)}, [&](Val i, const Vals& z) {
          const Val inside = e_.first_lanes(min(value_width_ - i, width_), width_);
          return Vals{z[0] + select(inside, load(sums_ + (r * sums_stride_ + i), width_), 0.0) * 0.0};
        });
    const Val total = load(totals_ + r);
    const Val overflowed = any(is_nan(zeros[0])) & (total > 0.0);
    const auto log_total = [&] {
      return Vals{load(maxima_ + r) + emit_scalar_op(ScalarOp::kLog, k_.dtype, Vals{total})};
    };
    const auto afresh = [&] { return Vals{e_.constant(k_.dtype, kMinusInfinity)}; };
    store(maxima_ + r, e_.branch(overflowed, log_total, afresh, Emitter::Odds::kRarely)[0]);
    return overflowed;
  }

  /// One of the two products: rows(i) times the columns of `right` from its first to `end_column`, added to `target`.
  struct Product {
    std::function<Ptr(Scope&, Val)> row;
    Val row_stride;
    Slab right;
    Val end_column;
    bool unrolls_evenly;
    Ptr target;
    Val target_stride;
    Val resume;
  };

  /// If the number of columns is constant and does not fill the last tile, that tile gets fewer panels.
  void multiply(const Product& product) {
    const int panels = k_.config.tile.panels;
    const int64_t all =
        known(product.right.first_column) == 0 ? ceil_quotient(known(product.end_column).value_or(0), width_) : 0;
    const int spare = static_cast<int>(all % panels);
    const Val end = spare == 0 ? product.end_column : e_.index((all - spare) * width_);
    e_.loop(product.right.first_column, end, k_.tile_columns(), [&](Val column) { multiply(product, column, panels); });
    if (spare > 0) multiply(product, end, spare);
  }

  void multiply(const Product& product, Val column, int panels) {
    Tile shape = k_.config.tile;
    shape.panels = panels;
    const Val panel_elements = product.right.depth * width_;
    Scope scope = scope_;
    Slab slab = product.right;
    slab.first_column = column;
    pack_panels(scope, slab, panels, panels_, panel_elements);
    const auto runs_of = [&](const TileRows& tile) {
      Run run{.row_stride = product.row_stride,
              .panel_stride = e_.index(width_),
              .depth = slab.depth,
              .unrolls_evenly = product.unrolls_evenly};
      for (int r = 0; r < tile.height; ++r) run.rows.push_back(product.row(scope, min(tile.first + r, rows_ - 1)));
      for (int p = 0; p < panels; ++p) run.panels.push_back(panels_ + panel_elements * p);
      return [run](Val /*tap*/) { return run; };
    };
    multiply_tiles({.tile = shape,
                    .rows = rows_,
                    .runs_of = runs_of,
                    .sums_at =
                        [&](Val row) {
                          return product.target + (row * product.target_stride + (column - product.right.first_column));
                        },
                    .sums_stride = product.target_stride,
                    .finish =
                        [&](Accumulators& sums, const TileRows&) {
                          sums.add_stored(product.resume);
                          sums.store();
                        }});
  }

  void compute_scores(Val first_key, Val count) {
    Scope scope = scope_;
    multiply({.row = [&](Scope& at, Val r) { return at.with(kRow, first_query_ + r).address(k_.query); },
              .row_stride = scope(k_.query_stride),
              .right = {scope.address(k_.key.start), k_.key.depth_stride, k_.key.column_stride, scope(k_.depth),
                        first_key, k_.keys},
              .end_column = first_key + count,
              .unrolls_evenly = mod(k_.depth, k_.config.tile.unroll) == 0,
              .target = scores_,
              .target_stride = e_.index(k_.scores_stride()),
              .resume = e_.constant(DType::kBool, int64_t{0})});
  }

  void add_values(Val first_key, Val count) {
    Scope scope = scope_;
    const Ptr values = scope.address(k_.value.start) + first_key * scope(k_.value.depth_stride);
    multiply({.row = [&](Scope&, Val r) { return scores_ + r * k_.scores_stride(); },
              .row_stride = e_.index(1),
              .right = {values, k_.value.depth_stride, k_.value.column_stride, count, e_.index(0), k_.value_width},
              .end_column = value_width_,
              .unrolls_evenly = mod(k_.keys, k_.config.tile.unroll) == 0,
              .target = sums_,
              .target_stride = sums_stride_,
              .resume = first_key > 0});
  }

  /// Scales and masks a row of scores in place, and returns their maximum in each lane. The maximum ignores a NaN,
  /// which reaches the result through its weight instead.
  Val mask_row(Val query, Ptr scores, Val first_key, Val count) {
    std::optional<codegen::Evaluator> mask;
    if (k_.mask) mask.emplace(scope_.with(kRow, query), *k_.mask);
    const bool whole = mod(k_.keys, width_) == 0;
    const Val visible = k_.attributes.causal ? min(count, query + 1 - first_key) : count;
    return e_.fold(0, count, width_, {e_.constant(k_.dtype, kMinusInfinity, width_)}, [&](Val i, const Vals& highest) {
      Val score = load(scores + i, width_) * k_.attributes.scale;
      if (mask) {
        const auto read = [&](Val lanes) {
          return Vals{splat(mask->with({first_key + i, width_, lanes}).result(), width_)};
        };
        const Val full = whole ? e_.constant(DType::kBool, int64_t{1}) : i + width_ <= count;
        score = score +
                e_.branch(full, [&] { return read({}); }, [&] { return read(e_.first_lanes(count - i, width_)); })[0];
      }
      if (k_.attributes.causal || !whole) {
        score = select(e_.first_lanes(min(max(visible - i, 0), width_), width_), score, kMinusInfinity);
      }
      store(scores + i, score);
      return Vals{max(score, highest[0])};
    })[0];
  }

  void weigh_row(Val r, Val first_key, Val count) {
    const Ptr scores = scores_ + r * k_.scores_stride();
    const Val before = load(maxima_ + r);
    const Val in_lanes = mask_row(first_query_ + r, scores, first_key, count);
    const Val highest = max(fold_lanes(in_lanes, [](Val a, Val b) { return max(a, b); }), before);
    store(maxima_ + r, highest);
    const Val shift = select(equal(highest, kMinusInfinity), 0.0, highest);
    const Vals partial =
        e_.fold(0, count, width_, {e_.constant(k_.dtype, 0.0, width_)}, [&](Val i, const Vals& so_far) {
          const Val weight = exp(load(scores + i, width_) - shift);
          store(scores + i, weight);
          return Vals{so_far[0] + weight};
        });
    const Val added = fold_lanes(partial[0], [](Val a, Val b) { return a + b; });
    const auto with_earlier_blocks = [&] {
      const Val decay = exp(before - shift);
      update_sums(r, [&](Val sum) { return sum * decay; });
      return Vals{load(totals_ + r) * decay + added};
    };
    store(totals_ + r, e_.branch(first_key > 0, with_earlier_blocks, [&] { return Vals{added}; })[0]);
  }

  /// Divides a row's sums by its total weight. The total is 0 if every score was -infinity, and NaN if a score was NaN
  /// or +infinity.
  void finish_row(Val r) {
    const op::Attention& attributes = k_.attributes;
    const Val total = load(totals_ + r);
    const Val gives_zeros = attributes.plain_softmax ? equal(scope_(k_.keys), 0) : equal(total, 0.0);
    const Val reciprocal = 1.0 / (attributes.nan_guard ? select(equal(total, 0.0), 1.0, total) : total);
    update_sums(r, [&](Val sum) { return select(gives_zeros, 0.0, sum * reciprocal); });
    if (attributes.nan_guard) e_.when(is_nan(total), [&] { sum_with_zero_weights(r); }, Emitter::Odds::kRarely);
  }

  /// Sums the values with weights of zero. The result is 0, except NaN in each column that has a non-finite value.
  void sum_with_zero_weights(Val r) {
    Scope scope = scope_;
    const Ptr values = scope.address(k_.value.start);
    const Val key_stride = scope(k_.value.depth_stride);
    const Val column_stride = scope(k_.value.column_stride);
    const Val keys = k_.attributes.causal ? min(scope(k_.keys), first_query_ + r + 1) : scope(k_.keys);
    e_.loop(0, value_width_, 1, [&](Val column) {
      const Vals sum = e_.fold(0, keys, 1, {e_.constant(k_.dtype, 0.0)}, [&](Val key, const Vals& so_far) {
        return Vals{so_far[0] + load(values + (key * key_stride + column * column_stride)) * 0.0};
      });
      store(sums_ + (r * sums_stride_ + column), sum[0]);
    });
  }

  void update_sums(Val r, const std::function<Val(Val)>& update) {
    const Ptr row = sums_ + r * sums_stride_;
    e_.loop(0, value_width_, width_, [&](Val i) { store(row + i, update(load(row + i, width_))); });
  }

  Emitter& e_;
  Scope& scope_;
  const AttentionKernel& k_;
  const AttentionKernel::Scratch layout_ = k_.scratch();
  const int width_ = panel_width(k_.dtype);
  const Ptr scores_ = scope_.scratch(layout_.scores, k_.dtype);
  const Ptr sums_ = scope_.scratch(layout_.sums, k_.dtype);
  const Ptr maxima_ = scope_.scratch(layout_.maxima, k_.dtype);
  const Ptr totals_ = scope_.scratch(layout_.totals, k_.dtype);
  const Ptr panels_ = scope_.scratch(layout_.panels, k_.dtype);
  const Val value_width_ = scope_(k_.value_width);
  const Val sums_stride_ = scope_(k_.sums_stride());
  Val first_query_;
  Val rows_;
};

}  // namespace

void AttentionKernel::emit(Scope& scope, Val task) const { AttentionTask(scope, *this, task).emit(); }

}  // namespace fusee::cpu
