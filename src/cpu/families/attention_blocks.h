// What the kernels of attention and of its gradient share: their operands, their tiles, and the code of their products.
//
// Scores are computed for a block of keys at a time, with a row for each key and the queries in the lanes. So only the
// queries are ever transposed, and a softmax needs no sum across lanes.
#pragma once

#include <functional>
#include <optional>

#include "codegen/evaluator.h"
#include "cpu/families/operands.h"
#include "cpu/tile/tile.h"

namespace fusee::cpu {

/// The keys in a block. It fixes the order of the sums, so it is not part of a config.
inline constexpr int64_t kKeyBlock = 128;

/// kBatch counts batches times heads. In each Matrix, the depth is the tokens and the columns are a token's elements.
struct AttentionOperands {
  DType dtype = DType::kF32;
  double scale = 1;
  bool causal = false;
  Dim batches;
  Dim queries;
  Dim keys;
  Dim depth;  ///< The length of one query or key.
  Dim value_width;
  Matrix query;
  Matrix key;
  Matrix value;
  std::optional<Formula> mask;  ///< In kBatch, kRow (the query) and kColumn (the key).
  std::optional<Formula> dropout;

  FUSEE_FIELDS(dtype, scale, causal, batches, queries, keys, depth, value_width, query, key, value, mask, dropout)

  /// Reads q, k and v from the request's first three operands. The dropout is its last.
  static AttentionOperands of(const KernelRequest& request, double scale, bool causal, std::optional<size_t> mask,
                              bool has_dropout);

  int lanes() const { return panel_width(dtype); }
  /// Counts the reads and the softmax, and `products` multiply-adds for each score.
  void count(TrafficCounter& counter, const Dim& products) const;
};

/// The row-major position in [B, tokens, H, width] of the element with kBatch, `token` and kColumn.
Dim position_in_heads(const KernelRequest& request, const Dim& tokens, Variable token, const Dim& width);

/// The register tiles of the two kinds of product.
struct AttentionTiles {
  Tile scores;  ///< Keys by queries.
  Tile sums;    ///< Tokens by the elements of a head. Its rows cover a panel's worth of tokens exactly.

  FUSEE_FIELDS(scores, sums)

  static AttentionTiles usual(const AttentionOperands& x, const CostModel& costs);
  std::vector<AttentionTiles> others(const AttentionOperands& x, const CostModel& costs) const;
  void visit_config(const ConfigVisitor& visitor);
  bool is_valid(DType dtype) const;
};

/// Emits the parts of a task. kBatch must be bound.
class AttentionBlocks {
 public:
  /// The rows of a buffer that tiles write for `count` tokens. Tiles may reach past the last one.
  static Dim padded(const Dim& count) { return count + 16; }
  /// The elements that in_lanes() needs.
  static int64_t term_elements(DType dtype) { return 2 * (kKeyBlock + panel_width(dtype)) * panel_width(dtype); }
  /// The elements from one panel of pack_rows() to the next, for at most so many tokens.
  static int64_t panel_elements(int64_t tokens, DType dtype) { return (tokens + 1) * panel_width(dtype); }

  AttentionBlocks(const Scope& scope, const AttentionOperands& operands, const AttentionTiles& tiles)
      : e_(scope.emitter()), scope_(scope), x_(operands), tiles_(tiles) {}

  /// Consecutive tokens of one operand.
  struct Tokens {
    const Matrix& matrix;
    const Dim& width;
    Val first;
    Val count;
  };

  /// Copies queries, or their like, as [panels, width, lanes].
  void transpose(const Tokens& tokens, Ptr target) const;
  /// Copies tokens as [panels of their elements, tokens, lanes].
  void pack_rows(const Tokens& tokens, Ptr target, int64_t panel_elements) const;

  /// Writes the products of keys, or their like, with one tile's worth of transposed queries, of which `queries` exist.
  void compute_scores(const Tokens& keys, Ptr transposed, Val queries, Ptr target, int64_t target_stride) const;

  /// target[r, :] = the sum over s of weights[r * row_stride + s * step_stride] * panels[s, :].
  struct WeightedSum {
    Ptr weights;
    int64_t row_stride;
    int64_t step_stride;
    Val rows;
    Val steps;
    bool unrolls_evenly;
    Ptr panels;
    int64_t panel_elements;
    const Dim& width;
    Ptr target;
    Val onto_earlier;
    /// If set, it is called before each tile, for each panel of the tile's columns.
    std::function<void(const TileRows&, Val column)> prefetch;
  };
  void add_up(const WeightedSum& sum) const;
  /// The elements from one row of a WeightedSum's target to the next.
  static Dim sums_stride(const Dim& width, const Tile& tile, DType dtype) {
    return round_up(width, tile.columns(dtype));
  }

  /// Computes a mask or a dropout for a panel of `queries` queries and a block of keys. Returns a function that reads
  /// it for one key of the block.
  std::function<Val(Val key)> in_lanes(const Formula& term, Val first_query, Val queries, Val first_key, Val keys,
                                       Ptr scratch) const;
  /// Under a causal mask, whether each query of a panel sees the key.
  Val sees(Val first_query, Val key) const;

  // A block of scores may be skipped if the mask hides it and its operands are moderate. It would add only zeros.

  /// Whether to emit those tests.
  bool may_skip() const;
  /// Whether the mask is -infinity for all these queries and keys. The scratch is as for in_lanes().
  Val hides(Val first_query, Val queries, Val first_key, Val keys, Ptr scratch) const;
  /// Whether the elements are finite, and so small that no score of theirs overflows.
  Val are_moderate(const Tokens& tokens) const;

 private:
  void compute_scores(const Tokens& keys, const Tile& tile, Ptr transposed, Ptr target, int64_t target_stride) const;
  void add_up(const WeightedSum& sum, Val first_panel, int panels) const;
  /// Writes a term's values for one query.
  void compute_row(const codegen::Evaluator& term, Val query, Val first_key, Val keys, Ptr target) const;

  Emitter& e_;
  const Scope scope_;
  const AttentionOperands& x_;
  const AttentionTiles& tiles_;
  const int lanes_ = x_.lanes();
};

}  // namespace fusee::cpu
