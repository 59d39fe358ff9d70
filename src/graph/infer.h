// Type inference: the result type of each kind of node, and the checks on its operands.
#pragma once

#include <span>

#include "graph/op.h"

namespace fusee {

inline constexpr int kMaxRank = 24;

/// The type of `op` on `operands`. Throws an Error that names the cause if they do not fit.
/// What depends on the values of symbols is left to size_requirements (graph/verify.h).
Type infer_type(const Op& op, std::span<const Type* const> operands, std::span<const Symbol> symbols);

/// The number of positions of a window over `size` elements.
Dim window_positions(const Dim& size, const op::WindowAxis& axis);

/// 1 for at most op::Attention::kFewQueries, and otherwise 0.
Dim has_few_queries(const Dim& queries);

}  // namespace fusee
