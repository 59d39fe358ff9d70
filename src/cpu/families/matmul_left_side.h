// The left operand of a matmul or convolution, as the emitter's tiles read it.
#pragma once

#include "cpu/families/matmul.h"
#include "cpu/tile/tile.h"

namespace fusee::cpu {

/// How the tiles of a matmul's block get at their rows. They read them where they lie, through a table of pointers,
/// which is all that a convolution adds; or from a copy in scratch, which is transposed or widened.
class LeftSide {
 public:
  /// kBatch is bound in `scope`. Where the optional `reuses_scratch` is true, the scratch is as a block of the same
  /// rows left it.
  LeftSide(const Scope& scope, const MatMulKernel& kernel, Val first_row, Val rows, Val reuses_scratch);

  /// Comes before the tiles of each block of depth.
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
  Ptr in_copy(Scope& scope, const TileRows& tile, Val first_depth) const;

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
