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
  std::optional<MatMulKernel> before;  ///< Each of its rows is a pixel of the depthwise input.
  DepthwiseKernel depthwise;
  std::optional<MatMulKernel> after;  ///< Each of its rows is a pixel of the depthwise output.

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

  /// Offsets in a task's scratch. The three parts share the scratch that comes before these regions.
  struct Scratch {
    Dim ring;         ///< A ring buffer of the input rows under the window. Row y is at y modulo the number of rows.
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
