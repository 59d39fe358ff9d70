// The family of matrix products whose weights stay in 2 to 16 bits, as pack_quantized lays them out.
#pragma once

#include <optional>

#include "cpu/families/operands.h"

namespace fusee::cpu {

/// A task is a block of rows, times the columns of one tile. The depth goes by groups, each within one block of the
/// weights.
///
/// With a float left side, a weight is expanded and then multiplied, in the order of the depth. Otherwise a group is
/// summed in integers, and then scaled and added. Either way a result has the same bits in a call of any number of
/// rows.
struct QuantizedMatMulKernel {
  enum class Left : uint8_t {
    kFloats,
    kRounded,  ///< f32, which the kernel rounds to bytes, group by group.
    kBytes,
  };
  /// Up to so many rows, tiles expand the weights in registers. With more, a task does that once, in scratch.
  static constexpr int kFewRows = 4;

  struct Config {
    int tile_rows = 1;
    int panels = 1;
    int64_t row_block = 1;
    int prefetch = 0;  ///< How many cache lines ahead of a product with few rows the weights are fetched.

    FUSEE_FIELDS(tile_rows, panels, row_block, prefetch)
  };

  Left left_kind = Left::kFloats;
  int bits = 4;
  int64_t block = 0;
  Dim rows;
  int64_t columns = 0;
  int64_t depth = 0;
  Access left;  ///< At depth 0, in kRow. A row's elements are neighbours.
  Access codes;
  std::optional<Access> scales;
  std::optional<Access> zero_points;
  ElementStore epilogue;
  Config config;

  FUSEE_FIELDS(left_kind, bits, block, rows, columns, depth, left, codes, scales, zero_points, epilogue, config)

  // As in cpu/family.h.
  static std::string_view name() { return "quantized_matmul"; }
  Dim tasks() const { return ceil_div(rows, config.row_block) * column_blocks(); }
  Dim scratch_bytes() const { return scratch().end; }
  void emit(Scope& scope, Val task) const;
  Dim work(const CostModel& costs) const;
  void count(TrafficCounter& counter) const;
  void visit_config(const ConfigVisitor& visitor);
  bool has_valid_config() const;
  void set_default_config(const CostModel& costs);
  void add_shortlist(Variants<QuantizedMatMulKernel>& variants) const;
  void add_neighbours(Variants<QuantizedMatMulKernel>& variants) const;

  bool sums_integers() const { return left_kind != Left::kFloats; }
  int64_t tile_columns() const { return int64_t{config.panels} * kQuantizedPanel; }
  int64_t column_blocks() const;
  /// The depth of a group.
  int64_t group() const;
  int64_t groups() const { return depth / group(); }
  /// The groups whose weights a task expands at a time.
  int64_t expanded_groups() const;
  /// The bytes of a left element, or of an expanded weight.
  int element_bytes() const { return sums_integers() ? 1 : 4; }
  /// The distance in bytes between rows of the left side's copy. After a row of bytes come each group's scale, and then
  /// each group's sum.
  int64_t left_stride() const;

  struct Scratch {
    Dim copied_row;  ///< The first row of the block that `left_copy` holds, as an i64.
    Dim left_copy;
    Dim sums;
    Dim expanded;
    Dim end;
  };
  Scratch scratch() const;
};

std::string_view to_string(QuantizedMatMulKernel::Left kind);

std::optional<Kernel> quantized_matmul_kernel(const KernelRequest& request);

}  // namespace fusee::cpu
