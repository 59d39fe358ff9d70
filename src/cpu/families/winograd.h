// The family of 3 x 3 convolutions by Winograd's method, whose filters pack_weights has transformed.
#pragma once

#include <optional>

#include "cpu/families/operands.h"
#include "cpu/tile/tiling.h"

namespace fusee::cpu {

/// The input is dense, with channels last. The kernel runs one matmul for each point of the transform, in which a row
/// is a patch. In the epilogue a row is a pixel.
struct WinogradKernel {
  DType dtype = DType::kF32;
  int side = 2;  ///< The side of a square patch, in output pixels.
  Dim images;
  ConvAxis vertical;
  ConvAxis horizontal;
  Dim depth;    ///< The input's channels.
  Dim columns;  ///< The output's channels.
  bool skips_padding = false;
  Access input;
  Access weights;
  ElementStore epilogue;
  Access taps;  ///< The weights before their transform, for the patches that are summed directly.
  Tiling config;

  FUSEE_FIELDS(dtype, side, images, vertical, horizontal, depth, columns, skips_padding, input, weights, epilogue, taps,
               config)

  // As in cpu/family.h.
  static std::string_view name() { return "winograd"; }
  Dim tasks() const { return ceil_div(rows(), config.row_block) * column_blocks(); }
  Dim scratch_bytes() const { return scratch().end; }
  void emit(Scope& scope, Val task) const;
  Dim work(const CostModel& costs) const;
  void count(TrafficCounter& counter) const;
  void visit_config(const ConfigVisitor& visitor);
  bool has_valid_config() const;
  void set_default_config(const CostModel& costs);
  void add_shortlist(Variants<WinogradKernel>& variants) const;
  void add_neighbours(Variants<WinogradKernel>& variants) const;

  /// The points of both axes together.
  int64_t planes() const;
  Dim rows() const { return images * ceil_div(vertical.output, side) * ceil_div(horizontal.output, side); }
  int64_t tile_columns() const { return config.tile.columns(dtype); }
  Dim column_blocks() const { return ceil_div(columns, config.column_block); }

  /// [planes, rows, elements] in a task's scratch, from byte `start`. The strides are in elements.
  struct Planes {
    Dim start;
    Dim row_stride;
    Dim plane_stride;
  };
  struct Scratch {
    Planes inputs;
    Planes sums;
    Dim zeros;
    Dim end;
  };
  Scratch scratch() const;
};

std::optional<Kernel> winograd_kernel(const KernelRequest& request);

}  // namespace fusee::cpu
