// The family of attention, by blocks of keys with a running softmax, so that the scores are never all stored.
#pragma once

#include <optional>

#include "cpu/families/operands.h"
#include "cpu/tile/tiling.h"

namespace fusee::cpu {

/// A task is a block of queries of one head. kBatch counts batches times heads.
struct AttentionKernel {
  /// These two fix the order of sums and which masked keys are skipped, so they are not part of the config.
  static constexpr int64_t kKeyBlock = 512;
  static constexpr int64_t kCausalBlock = 64;

  struct Config {
    Tile tile;
    int64_t query_block = 1;  ///< Queries in a task. Under a causal mask it divides kCausalBlock.

    FUSEE_FIELDS(tile, query_block)
  };

  DType dtype = DType::kF32;
  op::Attention attributes;
  Dim batches;
  Dim queries;
  Dim keys;
  Dim depth;  ///< The length of one query or key.
  Dim value_width;
  Access query;  ///< At depth 0, in kBatch and kRow.
  Dim query_stride;
  Matrix key;                   ///< Its columns are the keys.
  Matrix value;                 ///< Its depth is the keys.
  std::optional<Formula> mask;  ///< In kBatch, kRow (the query) and kColumn (the key).
  ElementStore result;
  Config config;

  FUSEE_FIELDS(dtype, attributes, batches, queries, keys, depth, value_width, query, query_stride, key, value, mask,
               result, config)

  // As in cpu/family.h.
  static std::string_view name() { return "attention"; }
  Dim tasks() const { return batches * query_blocks(); }
  Dim scratch_bytes() const { return scratch().end; }
  void emit(Scope& scope, Val task) const;
  Dim work(const CostModel& costs) const;
  void count(TrafficCounter& counter) const;
  void visit_config(const ConfigVisitor& visitor);
  bool has_valid_config() const;
  void set_default_config(const CostModel& costs);
  void add_shortlist(Variants<AttentionKernel>& variants) const;
  void add_neighbours(Variants<AttentionKernel>& variants) const;

  int64_t tile_columns() const { return config.tile.columns(dtype); }
  Dim query_blocks() const { return ceil_div(queries, config.query_block); }

  struct Scratch {
    Dim scores;  ///< [padded_rows, scores_stride]
    Dim sums;    ///< [padded_rows, sums_stride]
    Dim maxima;
    Dim totals;
    Dim panels;
    Dim end;
  };
  Scratch scratch() const;
  int64_t padded_rows() const;
  int64_t scores_stride() const;
  Dim sums_stride() const { return round_up(value_width, tile_columns()); }
};

std::optional<Kernel> attention_kernel(const KernelRequest& request);

}  // namespace fusee::cpu
