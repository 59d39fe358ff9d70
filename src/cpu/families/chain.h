// The family that runs a depthwise convolution row by row with the products around it, as in MobileNet's blocks.
#pragma once

#include <optional>

#include "cpu/families/depthwise.h"
#include "cpu/families/matmul.h"
#include "schedule/grouping.h"

namespace fusee::cpu {

/// A depthwise convolution with the product that gives its input, the one that takes its output, or both. A task is one
/// row of the depthwise output. What lies between the parts is kPassedInScratch, and stays in the thread's cache.
struct ChainKernel {
  std::optional<MatMulKernel> before;  ///< Its rows are the input's pixels.
  DepthwiseKernel depthwise;
  std::optional<MatMulKernel> after;  ///< Its rows are the output's.

  FUSEE_FIELDS(before, depthwise, after)

  // As in cpu/family.h.
  static std::string_view name() { return "chain"; }
  Dim tasks() const { return depthwise.images * depthwise.vertical.output; }
  Dim scratch_bytes() const { return scratch().end; }
  void emit(Scope& scope, Val task) const;
  Dim work(const CostModel& costs) const;
  void count(TrafficCounter& counter) const;
  void visit_config(const ConfigVisitor& visitor);
  bool has_valid_config() const;
  void set_default_config(const CostModel& costs);
  void add_shortlist(Variants<ChainKernel>& variants) const;
  void add_neighbours(Variants<ChainKernel>& variants) const;

  /// The parts share what comes before these.
  struct Scratch {
    Dim ring;         ///< The input's rows under the window. Row y is in place y modulo their number.
    Dim ring_stride;  ///< In elements.
    Dim row;
    Dim end;
  };
  Scratch scratch() const;
};

/// Joins each depthwise convolution with the products before and after it, where they run in the same loop, nothing
/// else needs what lies between them, and the policy agrees.
void chain_convolutions(Grouping& grouping, const Graph& graph, const CostModel& costs, const FusionPolicy& policy);

}  // namespace fusee::cpu
