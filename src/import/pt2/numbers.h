// Python's arithmetic on sizes, and on the numbers that tensors hold.
#pragma once

#include <span>
#include <string_view>
#include <variant>

#include "graph/builder.h"

namespace fusee::pt2 {

/// A float that is exactly this quotient, or so near it that it rounds down and up to the same integers.
struct Ratio {
  Dim numerator;
  int64_t denominator = 1;
};

/// A bool that is true where `slack` is not negative.
struct Condition {
  Dim slack;
};

/// A Python number. One that depends only on sizes stays symbolic, in one of the first three forms, where possible. A
/// Value has rank 0, and is i64, f64 or bool.
using Number = std::variant<Dim, Ratio, Condition, Value>;

Number truth(bool value);
Value as_tensor(Builder& builder, const Number& number);

/// Whether calculate() knows this Python or SymPy function: "_operator.floordiv", "FloorDiv", "torch.sym_max".
bool is_function(std::string_view name);
/// Applies the function. Throws Unsupported if it is unknown, or does not take this many operands.
Number calculate(Builder& builder, std::string_view function, std::span<const Number> operands);

}  // namespace fusee::pt2
