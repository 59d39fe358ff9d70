#pragma once

#include <functional>
#include <span>
#include <string>

#include "graph/value.h"

namespace fusee::ops {

/// Returns x with `size` along `axis`, which must be its own in another form.
using Conform = std::function<Value(Value x, int axis, const Dim& size)>;

/// NumPy's, with the operands multiplied from the left.
Value einsum(std::string equation, std::span<const Value> inputs, const Conform& conform);

}  // namespace fusee::ops
