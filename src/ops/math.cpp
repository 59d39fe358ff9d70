#include "ops/math.h"

#include <cmath>
#include <limits>

namespace fusee::ops {
namespace {

Value copy_sign(const Operand& magnitude, Value sign) { return elementwise(ScalarOp::kCopySign, magnitude, sign); }

/// True where a division that truncates, and left the remainder `rest`, gave more than the floor of the quotient.
Value rounded_up(Value rest, Value divisor) { return not_equal(rest, 0) & not_equal(rest < 0, divisor < 0); }

Value combine(ReduceKind kind, Value a, Value b) { return elementwise(combiner(kind, a.dtype()), a, b); }

}  // namespace

Value widen(Value x) { return x && is_half(x.dtype()) ? cast(x, DType::kF32) : x; }

Value size_as(Builder& builder, const Dim& size, DType dtype) {
  return size.is_constant() ? constant(builder, dtype, size.constant()) : cast(size_value(builder, size), dtype);
}

double largest_finite(DType dtype) {
  switch (dtype) {
    case DType::kF16: return 0x1.ffcp15;
    case DType::kBF16: return 0x1.fep127;
    case DType::kF32: return 0x1.fffffep127;
    default: return 0x1.fffffffffffffp1023;
  }
}

Value is_nan(Value x) { return not_equal(x, x); }

Value is_inf(Value x) {
  return is_float(x.dtype()) ? equal(abs(x), std::numeric_limits<double>::infinity()) : not_equal(x, x);
}

Value sign_bit(Value x) { return (is_float(x.dtype()) ? copy_sign(1, x) : x) < 0; }
Value sign(Value x) { return x.dtype() == DType::kBool ? x : cast(x > 0, x.dtype()) - cast(x < 0, x.dtype()); }
Value checked(Value x, Value valid) { return select(elementwise(ScalarOp::kCheck, valid, valid), x, 0); }

Value floor(Value x) { return elementwise(ScalarOp::kFloor, {x}); }
Value trunc(Value x) { return elementwise(ScalarOp::kTrunc, {x}); }
Value reciprocal(Value x) { return 1 / x; }
Value rsqrt(Value x) { return 1 / sqrt(x); }
Value log1p(Value x) { return elementwise(ScalarOp::kLog1p, {x}); }

Value add(Value a, Value b) { return combine(ReduceKind::kSum, a, b); }
Value multiply(Value a, Value b) { return combine(ReduceKind::kProd, a, b); }
Value larger(Value a, Value b) { return combine(ReduceKind::kMax, a, b); }
Value smaller(Value a, Value b) { return combine(ReduceKind::kMin, a, b); }

Value clamp(Value x, Value low, Value high) {
  if (low) x = maximum(low, x);
  return high ? minimum(high, x) : x;
}

Value floor_divide(Value a, Value b) {
  const Value quotient = a / b;
  if (is_unsigned(a.dtype())) return quotient;
  if (is_integer(a.dtype())) return quotient - cast(rounded_up(a - quotient * b, b), a.dtype());

  // a / b may round to a whole number that the exact quotient does not reach, so start from the exact remainder.
  const Value rest = elementwise(ScalarOp::kRem, a, b);
  const Value truncated = (a - rest) / b;
  const Value nearly_whole = select(rounded_up(rest, b), truncated - 1, truncated);
  const Value below = floor(nearly_whole);
  const Value whole = select(nearly_whole - below > 0.5, below + 1, below);
  return select(equal(b, 0), quotient, select(equal(nearly_whole, 0), copy_sign(0, quotient), whole));
}

Value remainder(Value a, Value b) {
  const Value rest = elementwise(ScalarOp::kRem, a, b);
  return is_unsigned(a.dtype()) ? rest : select(rounded_up(rest, b), rest + b, rest);
}

Value trunc_divide(Value a, Value b) { return is_float(a.dtype()) ? trunc(a / b) : a / b; }

Value power(Value base, Value exponent) {
  if (is_float(base.dtype())) return elementwise(ScalarOp::kPow, base, exponent);
  Value result = constant_like(base, 1);
  Value square = base;
  for (int bit = 0; bit < 8 * size_of(base.dtype()); ++bit) {
    result = select(not_equal(exponent & (uint64_t{1} << bit), 0), result * square, result);
    square = square * square;
  }
  return select((exponent < 0) & not_equal(abs(base), 1), 0, result);
}

Value integer_power(Value base, int64_t exponent) {
  if (exponent <= 1) return exponent == 0 ? constant_like(base, 1) : base;
  const Value root = integer_power(base, exponent / 2);
  return exponent % 2 == 0 ? root * root : root * root * base;
}

Value constant_power(Value base, double exponent) {
  // Each multiplication rounds, so longer chains would drift from pow.
  constexpr double kLongestChain = 4;
  if (exponent == 0.5) return sqrt(base);
  if (exponent == -0.5) return rsqrt(base);
  if (exponent == std::trunc(exponent) && exponent >= -2 && exponent <= kLongestChain) {
    const Value product = integer_power(base, static_cast<int64_t>(std::abs(exponent)));
    return exponent < 0 ? reciprocal(product) : product;
  }
  return elementwise(ScalarOp::kPow, base, exponent);
}

Value lerp(Value start, Value end, Value weight) {
  // Measured from the nearer end, so that both ends are met exactly.
  const Value near_start = abs(weight) < 0.5;
  return select(near_start, weight, weight - 1) * (end - start) + select(near_start, start, end);
}

Value log_add_exp(Value a, Value b) {
  return select(is_inf(a) & equal(a, b), a, maximum(a, b) + log1p(exp(-abs(a - b))));
}

Value xlogy(Value x, Value y) { return select(equal(x, 0) & ~is_nan(y), 0, x * log(y)); }

}  // namespace fusee::ops
