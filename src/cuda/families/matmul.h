// The family of matrix products, with their epilogues. Half types run on tensor cores.
#pragma once

#include "cuda/vectors.h"

namespace fusee::cuda {

/// A block computes one tile of the result, from tiles of the operands that it stages in shared memory. The operands
/// are formulas, so that a convolution's windows and quantised weights need no copy. Each sum goes along the depth in
/// order, whatever the tile. Loads run some tiles ahead of the sums, since a small product has too few blocks to hide
/// their latency.
struct MatMulKernel final : Family<MatMulKernel> {
  static constexpr int kThreads = 128;
  /// A longer sum of floats goes by pieces of this depth.
  static constexpr int64_t kLongestSum = 4096;

  explicit MatMulKernel(const KernelRequest& request);

  std::string_view family() const override { return "matmul"; }
  void count(TrafficCounter& counter) const override;
  Dim blocks() const override { return batches * ceil_div(rows, tile_rows) * ceil_div(columns, tile_columns); }
  int block_threads() const override { return kThreads; }
  Dim work() const override { return batches * rows * columns * (floor_div(depth, is_half(staged) ? 16 : 1) + 8); }
  void emit(Scope& scope, const Kernel& kernel) const override;
  void visit_config(const ConfigVisitor& visitor) override;
  bool has_valid_config() const override;
  void set_default_config(const fusee::Backend& backend) override;

  /// Sums advance by steps of this depth, and the last one is filled up with zeros.
  int step_depth() const { return is_half(staged) ? 32 : 16; }
  /// The tiles of a copied operand that are in shared memory or on their way there. It is 0 if too few fit.
  int stages() const;
  bool sums_in_pieces() const { return is_float(dtype) && !provably_le(depth, kLongestSum); }

  DType dtype;   ///< Of the sums.
  DType staged;  ///< Of the operands in shared memory.
  bool pairs;    ///< As in op::MatMul.
  Dim batches;
  Dim rows;
  Dim columns;
  Dim depth;
  /// Both are in kBatch, kRow and kDepth. The right side's kRow is a column of the result.
  Formula left;
  Formula right;
  ElementStore epilogue;
  int tile_rows = 0;
  int tile_columns = 0;
  int tile_depth = 0;

  FUSEE_FIELDS(dtype, staged, pairs, batches, rows, columns, depth, left, right, epilogue, tile_rows, tile_columns,
               tile_depth)
};

}  // namespace fusee::cuda
