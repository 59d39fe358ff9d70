// Einstein summation, lowered to views, sums and matmuls.
#pragma once

#include <functional>
#include <span>
#include <string>

#include "graph/value.h"

namespace fusee::ops {

/// Returns x with `size` along `axis`. That must equal x's own size there, though the symbolic expression may differ.
using Conform = std::function<Value(Value x, int axis, const Dim& size)>;

/// As NumPy's einsum. The operands are contracted from left to right.
Value einsum(std::string equation, std::span<const Value> inputs, const Conform& conform);

}  // namespace fusee::ops
