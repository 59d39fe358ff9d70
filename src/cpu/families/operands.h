// Finds the operands of a contraction in memory. A kernel reads through an operand's views wherever it can follow their
// strides, so that nothing is copied.
#pragma once

#include <optional>
#include <utility>

#include "cpu/family.h"
#include "schedule/backend.h"

namespace fusee::cpu {

/// The right side of a contraction: element (tap, depth, column) is at start + the dot product with the strides.
struct Matrix {
  Access start;
  Dim tap_stride;
  Dim depth_stride;
  Dim column_stride;

  FUSEE_FIELDS(start, tap_stride, depth_stride, column_stride)
};

/// A right side that has no strides, as the windows of an image have none: element (depth, column) is at the sum of two
/// offsets from its start.
struct Offsets {
  Dim of_depth;   ///< In kDepth, and perhaps kBatch.
  Dim of_column;  ///< In kColumn, and perhaps kBatch.

  FUSEE_FIELDS(of_depth, of_column)
};

/// One spatial axis of a convolution.
struct ConvAxis {
  op::WindowAxis window;
  Dim input;
  Dim output;

  FUSEE_FIELDS(window, input, output)
};

/// Whether a kernel can read at this position.
using Readable = std::function<bool(const Dim& position)>;
Readable linear_in(std::vector<Variable> variables);

/// Locates the operand's element at `position`: in the buffer beneath the operand's views if `readable` accepts that
/// position, else in a dense copy of the operand.
Access locate(const KernelRequest& request, size_t operand, const Dim& position, const Readable& readable);

/// Moves `variable` out of the position, and returns its stride.
Dim take_stride(Access& access, Variable variable);

/// `position` is in kTap, kDepth and kColumn.
Matrix locate_matrix(const KernelRequest& request, size_t operand, const Dim& position);

/// For an operand that locate_matrix() would have to copy: its start and its offsets, if it is better read by those.
/// `position` is in kDepth and kColumn.
std::optional<std::pair<Access, Offsets>> locate_by_offsets(const KernelRequest& request, size_t operand,
                                                            const Dim& position);

}  // namespace fusee::cpu
