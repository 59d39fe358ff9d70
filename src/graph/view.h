// The algebra of strided views.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "graph/op.h"

namespace fusee {

/// The position in the operand of the view's element at the row-major `position`.
Dim source_position(const op::View& view, const Dim& position);

/// Whether the view lists all of an operand of `operand_numel` elements, in order.
bool is_reshape(const op::View& view, const Dim& operand_numel);

/// One view that equals `outer` of `inner`, if there is one.
std::optional<op::View> compose(const op::View& outer, const op::View& inner);

/// A shape as three axes: all before one axis, that axis, and all after it.
struct AroundAxis {
  AroundAxis(const Shape& shape, int axis)
      : outer(numel(std::span(shape).first(axis))),
        length(shape[axis]),
        inner(numel(std::span(shape).subspan(axis + 1))) {}

  Shape shape() const { return {outer, length, inner}; }

  Dim outer;
  Dim length;
  Dim inner;
};

/// An approximate value of `dim`, for ordering strides and sizes. It ignores hints, which must not affect results. Each
/// symbol counts as a large number, so that a size derived from it, as after many strided windows, stays above 0.
double nominal(const Dim& dim);

}  // namespace fusee
