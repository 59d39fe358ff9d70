#pragma once

#include <span>
#include <string_view>
#include <variant>

#include "graph/builder.h"

// Python's arithmetic on sizes, and on the numbers that tensors hold.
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

/// What depends only on sizes stays in one of the first three forms where it can. A Value has rank 0, and is i64, f64
/// or bool.
using Number = std::variant<Dim, Ratio, Condition, Value>;

Number truth(bool value);
Value as_tensor(Builder& builder, const Number& number);

/// By its name in Python or SymPy: "_operator.floordiv", "FloorDiv", "torch.sym_max".
bool is_function(std::string_view name);
/// Throws Unsupported for any other function.
Number calculate(Builder& builder, std::string_view function, std::span<const Number> operands);

}  // namespace fusee::pt2
