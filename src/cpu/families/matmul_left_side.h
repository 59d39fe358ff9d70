// The left operand of a matmul or convolution, as the emitter's tiles read it.
#pragma once

#include "cpu/families/matmul.h"
#include "cpu/tile/tile.h"

namespace fusee::cpu {

/// Gives the tiles of a matmul's block access to their rows. Tiles read the rows either in place, through a table of
/// pointers (the only thing that a convolution adds), or from a transposed or widened copy in scratch.
class LeftSide {
 public:
  /// kBatch must be bound in `scope`. The optional `reuses_scratch` is true if the scratch still holds what an earlier
  /// block with the same rows left there.
  LeftSide(const Scope& scope, const MatMulKernel& kernel, Val first_row, Val rows, Val reuses_scratch);

  /// Makes any copy that is needed. Call it before the tiles of each block of depth.
  void prepare(Val first_depth, Val depth) const;
  /// A run with its left side filled in.
  Run run(const TileRows& tile, Val tap, Val first_depth) const;
  /// Whether this tap of a row of the block is outside the kernel's left_bounds.
  Val is_padding(Val tap, Val row) const;

 private:
  void find_rows() const;
  void transpose(Val first_depth, Val depth) const;
  void widen(Val first_depth, Val depth) const;
  Ptr in_memory(Scope& scope, Val entry, int row, Val first_depth) const;
  Ptr in_copy(Scope& scope, const TileRows& tile, Val tap, Val first_depth) const;

  Emitter& e_;
  Scope scope_;
  const MatMulKernel& k_;
  const Tile& shape_ = k_.tile();
  const MatMulKernel::Scratch layout_ = k_.scratch();
  const bool widens_ = k_.widens(e_.target());
  const bool transposes_ = k_.packs_left();
  Ptr row_pointers_;
  Val first_row_;
  Val rows_;
  Val stale_;  ///< Whether the table and the copy must be made.
};

}  // namespace fusee::cpu
