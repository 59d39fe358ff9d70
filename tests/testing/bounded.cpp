#include "testing/bounded.h"

#include <algorithm>
#include <cmath>

#include "support/error.h"

namespace fusee::test {
namespace {

/// Below f16's largest value, and far enough below 2^24 that whole numbers are exact.
constexpr double kLargestBound = 60000;
/// The worst error of a special function, in roundings.
constexpr double kFunctionRoundings = 4;

/// A result that is rounded once. Its bound is forgotten when it grows large, if it is exact.
Bounded rounded(Value value, double bound, double error, bool whole) {
  if (error > 0) return {value, bound, error + epsilon(value.dtype()) * bound};
  return bound <= kLargestBound && is_float(value.dtype()) ? Bounded{value, bound, 0, whole} : Bounded{value};
}

/// Maps x into [centre - radius, centre + radius].
Bounded squeeze(Bounded x, double centre, double radius) {
  x = tame(x, 4);
  return arithmetic(ScalarOp::kAdd, arithmetic(ScalarOp::kMul, x, number(x, radius / std::max(x.bound, 1.0))),
                    number(x, centre));
}

/// Which of 0.0 and -0.0 is the least depends on the order, so this makes both 0.0. Of no elements, it is infinite.
Bounded extreme(Value value, const Bounded& x, bool may_be_empty) {
  return {value + 0.0, may_be_empty ? kUnbounded : x.bound, x.error, x.whole && !may_be_empty};
}

}  // namespace

double epsilon(DType dtype) { return dtype == DType::kF64 ? 0x1p-52 : 0x1p-23; }

double summation_error(DType dtype, double count, double bound) {
  // Roundings add up as a random walk does.
  return (2 + std::sqrt(count) / 2) * epsilon(dtype) * std::max(count * bound, 1.0);
}

Bounded number(const Bounded& like, double value) {
  const Value scalar = constant(like.value.builder(), like.dtype(), value);
  return std::isfinite(value) ? rounded(scalar, std::abs(value), 0, value == std::trunc(value)) : Bounded{scalar};
}

Bounded tame(const Bounded& x, double limit) {
  if (!is_float(x.dtype()) || x.bound <= limit) return x;
  if (x.exact()) return {select(abs(x.value) <= limit, x.value, 1.0), limit, 0, x.whole};
  return {minimum(maximum(x.value, -limit), limit), limit, x.error};
}

void harmonize(std::vector<Bounded>& values) {
  if (std::ranges::all_of(values, &Bounded::exact)) return;
  for (Bounded& value : values) value = tame(value, value.bound <= kLargestBound ? kLargestBound : 4);
}

Bounded mixture(Value value, const std::vector<Bounded>& sources) {
  Bounded result{value, 0, 0, true};
  for (const Bounded& source : sources) {
    result = {value, std::max(result.bound, source.bound), std::max(result.error, source.error),
              result.whole && source.whole};
  }
  return result;
}

Bounded arithmetic(ScalarOp op, const Bounded& a, const Bounded& b) {
  std::vector operands{a, b};
  harmonize(operands);
  const Bounded& x = operands[0];
  const Bounded& y = operands[1];
  const Value value = elementwise(op, x.value, y.value);
  if (op == ScalarOp::kMin || op == ScalarOp::kMax) return mixture(value, operands);
  if (x.bound == kUnbounded || y.bound == kUnbounded) return {value};
  const bool whole = x.whole && y.whole;
  if (op != ScalarOp::kMul) return rounded(value, x.bound + y.bound, x.error + y.error, whole);
  // The bounds are kept from 0, since an inexact value times 0 is a zero of either sign.
  const double error = x.error * std::max(y.bound, 0.01) + y.error * std::max(x.bound, 0.01);
  return rounded(value, x.bound * y.bound, error, whole);
}

Bounded smooth(ScalarOp op, std::vector<Bounded> operands) {
  using enum ScalarOp;
  const bool gentle = op == kTanh || op == kErf || op == kSin || op == kCos;
  // On [0.25, 0.75], no function here is above 3, and none has a slope above that of a quotient, 12.
  const double bound = gentle ? 1 : 3;
  const double slope = gentle ? 1.2 : 12;
  std::vector<Value> values;
  double error = kFunctionRoundings * epsilon(operands[0].dtype()) * bound;
  for (Bounded& x : operands) {
    x = gentle ? tame(x, 50) : squeeze(x, op == kAcosh ? 1.5 : 0.5, 0.25);
    values.push_back(x.value);
    error += slope * x.error;
  }
  return {elementwise(op, values), bound, error};
}

bool can_cast(const Bounded& x, DType dtype) { return x.exact() || dtype == DType::kF32 || dtype == DType::kF64; }

Bounded cast(const Bounded& x, DType dtype) {
  invariant(can_cast(x, dtype), "the cast would turn a rounding error into a jump");
  if (x.dtype() == dtype) return x;
  const Value value = fusee::cast(x.value, dtype);
  if (!x.exact() && x.bound == kUnbounded) return cast(tame(x, 4), dtype);
  if (is_float(x.dtype())) return rounded(value, x.bound * 1.01, x.error, x.whole);
  return rounded(value, x.dtype() == DType::kBool ? 1 : std::ldexp(1, 8 * size_of(x.dtype())), 0, true);
}

Bounded reduce(ReduceKind kind, Bounded x, const std::vector<int>& axes, double count) {
  const auto combined = [&] { return fusee::reduce(kind, x.value, axes); };
  if (!is_float(x.dtype())) return {combined()};
  if (kind == ReduceKind::kMin || kind == ReduceKind::kMax) {
    return extreme(combined(), x, !provably_le(1, x.value.type().numel()));
  }
  if (kind == ReduceKind::kProd) {
    x = squeeze(x, 1, 1 / (count + 1));
    return {combined(), 3, 3 * (count + 1) * (x.error + epsilon(x.dtype()))};
  }
  x = tame(x, 4);
  if (x.exact() && x.whole && count * x.bound < 0x1p24) return rounded(combined(), count * x.bound, 0, true);
  return {combined(), count * x.bound, count * x.error + summation_error(x.dtype(), count, x.bound)};
}

Bounded scan(ReduceKind kind, Bounded x, int axis, double count) {
  if (!x.exact()) x = tame(x, 4);
  if (kind == ReduceKind::kProd && !x.exact()) kind = ReduceKind::kSum;
  const Value value = fusee::scan(kind, x.value, axis);
  if (!is_float(x.dtype()) || kind == ReduceKind::kProd) return {value};
  if (kind != ReduceKind::kSum) return extreme(value, x, false);
  return rounded(value, (count + 1) * x.bound, (count + 1) * x.error, x.whole);
}

Bounded dot_products(Value value, const Bounded& a, const Bounded& b, double count) {
  const double term = a.bound * b.bound;
  return {value, count * term,
          count * (a.error * b.bound + b.error * a.bound) + summation_error(value.dtype(), count, term)};
}

}  // namespace fusee::test
