// Evaluates the Python expressions in which an archive states symbolic sizes and guards.
#pragma once

#include <functional>
#include <string>

#include "import/pt2/numbers.h"

namespace fusee::pt2 {

/// The number that a path names, such as {"s77"} for a symbol, or {"L", "x", "size", "1"} for L['x'].size()[1].
/// Throws Unsupported if there is none.
using LookUp = std::function<Number(std::span<const std::string> path)>;

/// Evaluates a size as SymPy's srepr writes it, or a guard. Both are Python expressions.
/// Throws Unsupported for any other text.
Number evaluate(Builder& builder, std::string_view expression, const LookUp& look_up);

}  // namespace fusee::pt2
