// Special functions that libm lacks. They take any float dtype, compute in f64 and round once.
#pragma once

#include "graph/value.h"

namespace fusee::ops {

Value erf_inverse(Value x);
/// The inverse of the standard normal distribution function.
Value normal_quantile(Value p);
/// exp(x^2) erfc(x).
Value scaled_erfc(Value x);

/// The derivative of log Gamma of this order plus 1.
Value polygamma(Value x, int64_t order);
/// The sum over k >= 0 of (q + k)^-s.
Value hurwitz_zeta(Value s, Value q);

/// The modified Bessel function of the first kind, of order 0 or 1. If `scaled`, times exp(-|x|).
Value bessel_i(Value x, int order, bool scaled);

}  // namespace fusee::ops
