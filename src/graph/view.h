#pragma once

#include <optional>
#include <span>
#include <vector>

#include "graph/op.h"

// The algebra of strided views.
namespace fusee {

/// The position in the operand of the view's element at the row-major `position`.
Dim source_position(const op::View& view, const Dim& position);

/// Whether the view lists all of an operand of `operand_numel` elements, in order.
bool is_reshape(const op::View& view, const Dim& operand_numel);

/// One view that equals `outer` of `inner`, if there is one.
std::optional<op::View> compose(const op::View& outer, const op::View& inner);

/// An order-of-magnitude value for comparing strides and sizes. It ignores hints, which must not affect results.
int64_t nominal(const Dim& dim);

}  // namespace fusee
