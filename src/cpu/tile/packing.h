// Copies part of a product's right side into panels, for weights that no pass has packed.
#pragma once

#include "cpu/family.h"
#include "cpu/tile/encodings.h"

namespace fusee::cpu {

/// A part of a matrix that a tile is about to read.
struct Slab {
  Ptr start;  ///< At column 0 of the whole matrix.
  Dim depth_stride;
  Dim column_stride;
  Val depth;  ///< In steps (op::step_elements).
  Val first_column;
  Dim columns;  ///< Of the whole matrix.
};

/// The same for a matrix without strides.
struct ListedSlab {
  Ptr start;
  Ptr depth_offsets;  ///< An i64 for each step of depth.
  Val depth;
  Dim column_offset;  ///< In kColumn.
  Val first_column;
  Dim columns;
};

/// Clamps `column`, which starts a panel, to the start of the last panel of a matrix with `columns` columns.
Val within_panels(Scope& scope, Val column, const Dim& columns, DType dtype);

/// Copies `count` panels' worth of columns to `target`, each panel as [depth, width], `panel_elements` apart.
/// Lanes past the last column get zeros or copies of other columns.
void pack_panels(Scope& scope, const Slab& slab, int count, Ptr target, Val panel_elements);
void pack_panels(Scope& scope, const ListedSlab& slab, int count, Ptr target, Val panel_elements);

/// Copies words of narrow elements as twice as many steps of wide ones.
void widen_panel(Ptr panel, Val steps, Ptr target, Encoding encoding);

}  // namespace fusee::cpu
