// Composite elementwise ops. Throughout this folder, axes are not negative and operands have one dtype. A formula of
// several steps rounds after each; to round once, `widen` half types first and cast the result back.
#pragma once

#include "graph/value.h"

namespace fusee::ops {

/// x in f32 if it has a half type, else x itself. An empty Value stays empty.
Value widen(Value x);
/// A size as a number of rank 0.
Value size_as(Builder& builder, const Dim& size, DType dtype);
/// The largest finite value of a float dtype.
double largest_finite(DType dtype);

/// Gives x, and raises an Error at run time where `valid` is false. The two broadcast together.
Value checked(Value x, Value valid);

Value is_nan(Value x);
Value is_inf(Value x);
Value sign_bit(Value x);
/// -1, 0 or 1; zero for NaN.
Value sign(Value x);
Value floor(Value x);
Value trunc(Value x);
Value reciprocal(Value x);
Value rsqrt(Value x);
Value log1p(Value x);

// For bools, these are `or` and `and`.
Value add(Value a, Value b);
Value multiply(Value a, Value b);
Value larger(Value a, Value b);
Value smaller(Value a, Value b);

/// Either bound may be empty. NaN anywhere gives NaN, and a zero within the bounds keeps its sign.
Value clamp(Value x, Value low, Value high);

/// Python's `//` and `%`.
Value floor_divide(Value a, Value b);
Value remainder(Value a, Value b);
Value trunc_divide(Value a, Value b);

/// An integer to a negative power is 0, unless it is 1 or -1.
Value power(Value base, Value exponent);
/// By multiplication. The exponent is not negative.
Value integer_power(Value base, int64_t exponent);
/// For floats. Exponents of 0.5 and -0.5 take a square root, which differs from pow at -0.0 and -infinity.
Value constant_power(Value base, double exponent);

Value lerp(Value start, Value end, Value weight);
Value log_add_exp(Value a, Value b);
/// x log(y), but 0 where x is 0 and y is not NaN.
Value xlogy(Value x, Value y);

}  // namespace fusee::ops
