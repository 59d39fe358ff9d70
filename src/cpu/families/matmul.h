// The family of matrix products, which also serves most convolutions: there a row is a pixel, and a batch is a group.
#pragma once

#include <optional>

#include "cpu/families/operands.h"
#include "cpu/tile/encodings.h"
#include "cpu/tile/tiling.h"

namespace fusee::cpu {

/// For each batch, row and column: the sum over taps, and within each over depth, of left * right. Then the epilogue.
/// A matmul has one tap.
struct MatMulKernel {
  struct Config {
    Tiling tiling;
    int64_t depth_block = 0;  ///< 0 for all of it, which is the only choice with several taps.
    bool rows_first = false;  ///< Whether neighbouring tasks share their columns, or else their rows.
    bool prefetch = false;    ///< Whether a tile fetches the part of the right side that comes next.

    FUSEE_FIELDS(tiling, depth_block, rows_first, prefetch)
  };
  struct Bound {
    Dim position;
    Dim extent;

    FUSEE_FIELDS(position, extent)
  };

  DType dtype = DType::kF32;  ///< The dtype of the sums.
  /// Positions and strides count elements, and `depth` counts steps. The elements of a narrow step are neighbours on
  /// the left side.
  Encoding encoding = Encoding::kFloats;
  Dim batches;
  Dim rows;
  Dim columns;
  int64_t taps = 1;
  Dim depth;
  Access left;  ///< At depth 0, in kBatch, kRow and kTap.
  Dim left_stride;
  std::vector<Bound> left_bounds;  ///< Outside any of these, the left side is zeros, or the `padding`.
  std::optional<Access> padding;   ///< One byte.
  bool skips_padding = false;      ///< Whether those zeros are left out of the sums.
  Matrix right;
  bool packed = false;                   ///< The right side is in panels, and its strides are unused.
  std::optional<Offsets> right_offsets;  ///< If set, they replace its strides.
  ElementStore epilogue;
  Config config;

  FUSEE_FIELDS(dtype, encoding, batches, rows, columns, taps, depth, left, left_stride, left_bounds, padding,
               skips_padding, right, packed, right_offsets, epilogue, config)

  // As in cpu/family.h.
  std::string_view name() const { return taps > 1 ? "conv" : "matmul"; }
  Dim tasks() const { return batches * row_blocks() * column_blocks(); }
  Dim scratch_bytes() const { return scratch().end; }
  void emit(Scope& scope, Val task) const;
  Dim work(const CostModel& costs) const;
  void count(TrafficCounter& counter) const;
  void visit_config(const ConfigVisitor& visitor);
  bool has_valid_config() const;
  void set_default_config(const CostModel& costs);
  void add_shortlist(Variants<MatMulKernel>& variants) const;
  void add_neighbours(Variants<MatMulKernel>& variants) const;

  /// For a chain: all the columns of `count` rows from `first`, of a kernel with one batch.
  void emit_rows(const Scope& scope, Val first, const Dim& count) const;

  const Tile& tile() const { return config.tiling.tile; }
  int64_t tile_columns() const { return tile().columns(dtype); }
  Dim row_blocks() const { return ceil_div(rows, config.tiling.row_block); }
  Dim column_blocks() const { return ceil_div(columns, config.tiling.column_block); }
  int step_elements() const { return cpu::step_elements(encoding); }
  /// Whether there are so few rows that the time goes into reading the right side.
  bool has_few_rows() const { return provably_le(rows, 2); }
  /// Whether the depth may exceed kLongestSum. If it does at run time, the sum is split into pieces, which are added in
  /// f64.
  bool may_sum_in_pieces() const;
  /// Whether the left side is transposed. A tile would use little of each cache line, so a task copies it, tile by
  /// tile.
  bool packs_left() const;
  /// The distance in elements between two tiles of that copy.
  Dim left_tile_stride() const;
  /// Whether a task widens narrow operands into scratch, because the target has no dot instruction for them. A product
  /// with few rows widens them in registers instead.
  bool widens(const Target& target) const;
  /// Whether the copy of the left side holds all the depth, and so serves the next task too if that has the same rows.
  bool keeps_left_copy() const;
  /// The steps of depth in one block of the left side's copy, before widening.
  Dim left_copy_steps() const;

  /// A task's scratch, in bytes from its start.
  struct Scratch {
    Dim sums;          ///< [padded_rows, sums_stride]
    Dim row_pointers;  ///< [taps, padded_rows]
    Dim left_tiles;
    Dim panels;
    Dim depth_offsets;  ///< For a block of depth.
    Dim left_copy;
    Dim wide_panels;
    Dim zeros;
    Dim totals;  ///< Like `sums`, in f64, for the pieces of a long sum.
    Dim end;
  };
  Scratch scratch() const;
  int64_t padded_rows() const;
  int64_t sums_stride() const;
};

/// For any matmul or convolution.
std::optional<Kernel> matmul_kernel(const KernelRequest& request);

}  // namespace fusee::cpu
