// The family of attention, by blocks of keys with a running softmax, so that the scores are never all stored.
#pragma once

#include <optional>

#include "cpu/families/attention_blocks.h"

namespace fusee::cpu {

/// A task is a block of queries of one head.
struct AttentionKernel {
  struct Config {
    AttentionTiles tiles;
    int64_t query_block = 1;  ///< Queries in a task, in whole tiles of scores.

    FUSEE_FIELDS(tiles, query_block)
  };

  AttentionOperands x;
  bool plain_softmax = false;  ///< These two are as in op::Attention.
  bool nan_guard = false;
  ElementStore result;
  std::optional<ElementStore> log_totals;  ///< Its columns are the queries.
  Config config;

  FUSEE_FIELDS(x, plain_softmax, nan_guard, result, log_totals, config)

  // As in cpu/family.h.
  static std::string_view name() { return "attention"; }
  Dim tasks() const { return x.batches * query_blocks(); }
  Dim scratch_bytes() const { return scratch().end; }
  void emit(Scope& scope, Val task) const;
  Dim work(const CostModel& costs) const;
  void count(TrafficCounter& counter) const;
  void visit_config(const ConfigVisitor& visitor);
  bool has_valid_config() const;
  void set_default_config(const CostModel& costs);
  void add_shortlist(Variants<AttentionKernel>& variants) const;
  void add_neighbours(Variants<AttentionKernel>& variants) const;

  int64_t tile_queries() const { return config.tiles.scores.columns(x.dtype); }
  Dim query_blocks() const { return ceil_div(x.queries, config.query_block); }

  struct Scratch {
    Dim queries;  ///< Transposed.
    Dim values;   ///< A block, in panels.
    Dim scores;   ///< [a block of keys, scores_stride]
    Dim terms;
    Dim sums;  ///< [queries, sums_stride]
    Dim maxima;
    Dim totals;
    Dim factors;  ///< For one panel of queries.
    Dim end;
  };
  Scratch scratch() const;
  int64_t scores_stride() const { return padded_stride(tile_queries(), x.dtype).constant(); }
  Dim sums_stride() const { return AttentionBlocks::sums_stride(x.value_width, config.tiles.sums, x.dtype); }
};

std::optional<Kernel> attention_kernel(const KernelRequest& request);

}  // namespace fusee::cpu
