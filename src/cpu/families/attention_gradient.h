// The family of attention's gradient, which computes the weights again by blocks, from the saved log totals.
#pragma once

#include <optional>

#include "cpu/families/attention_blocks.h"

namespace fusee::cpu {

/// A task is one head. It keeps the sums for all that head's keys and values in scratch.
struct AttentionGradientKernel {
  /// The queries in a block. It fixes the order of those sums.
  static constexpr int64_t kQueryBlock = 64;

  AttentionOperands x;
  Matrix given;          ///< The gradient of attention's result.
  Access log_totals;     ///< These two are at a head's first query, and dense.
  Access along_results;  ///< The sums of the result times its gradient.
  ElementStore of_queries;
  ElementStore of_keys;
  ElementStore of_values;
  AttentionTiles config;

  FUSEE_FIELDS(x, given, log_totals, along_results, of_queries, of_keys, of_values, config)

  // As in cpu/family.h.
  static std::string_view name() { return "attention_gradient"; }
  Dim tasks() const { return x.batches; }
  Dim scratch_bytes() const { return scratch().end; }
  void emit(Scope& scope, Val task) const;
  Dim work(const CostModel& costs) const;
  void count(TrafficCounter& counter) const;
  void visit_config(const ConfigVisitor& visitor) { config.visit_config(visitor); }
  bool has_valid_config() const;
  void set_default_config(const CostModel& costs) { config = AttentionTiles::usual(x, costs); }
  void add_shortlist(Variants<AttentionGradientKernel>& variants) const;
  void add_neighbours(Variants<AttentionGradientKernel>& variants) const { add_shortlist(variants); }

  struct Scratch {
    Dim queries_in_lanes;
    Dim given_in_lanes;
    Dim query_panels;
    Dim given_panels;
    Dim key_panels;
    Dim weights;    ///< [a block of keys, scores_stride]
    Dim of_scores;  ///< The same.
    Dim mask;
    Dim dropout;
    Dim of_queries;  ///< For a block of queries.
    Dim of_keys;
    Dim of_values;
    Dim end;
  };
  Scratch scratch() const;
  int64_t scores_stride() const { return padded_stride(kQueryBlock, x.dtype).constant(); }
  Dim sums_stride(const Dim& width) const { return AttentionBlocks::sums_stride(width, config.sums, x.dtype); }
};

std::optional<Kernel> attention_gradient_kernel(const KernelRequest& request);

}  // namespace fusee::cpu
