#include "codegen/special_functions.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <limits>
#include <numbers>

#include "codegen/special_coefficients.h"

namespace fusee::codegen {
namespace {

using enum DType;

constexpr int kFractionBits = 23;
constexpr int kExponentBias = 127;
constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr double kNan = std::numeric_limits<double>::quiet_NaN();
/// Adding this rounds a small f32 to an integer, which the low bits of the sum then hold.
constexpr double kRounder = 0x1.8p23;

Val bits(Val x) { return bitcast(x, kI32); }
Val from_bits(Val x) { return bitcast(x, kF32); }
/// The sign bit alone, written so as to share abs(x) and its constant with the caller.
Val sign_bit(Val x) { return bits(x) ^ bits(abs(x)); }

Val polynomial(Val x, std::span<const double> coefficients) {
  Val sum = x.emitter->constant(x.dtype, coefficients.back());
  for (size_t power = coefficients.size() - 1; power-- > 0;) sum = fma(sum, x, coefficients[power]);
  return sum;
}

/// x - n * (the sum of `parts`), which keeps the bits that a single product would lose to cancellation.
Val subtract_multiple(Val x, Val n, std::span<const double> parts) {
  for (const double part : parts) x = fma(n, -part, x);
  return x;
}

Val call_libm(MathFunction function, std::span<const Val> operands) {
  Emitter& emitter = *operands.front().emitter;
  const int lanes = std::ranges::max(operands, {}, &Val::lanes).lanes;
  if (lanes == 1) return emitter.call(function, operands);
  const Val zeros = emitter.constant(operands.front().dtype, 0.0, lanes);
  const auto with_result = [&](Val i, const Vals& results) {
    Vals arguments;
    for (const Val& operand : operands) arguments.push_back(operand.lanes == 1 ? operand : lane(operand, i));
    return Vals{with_lane(results[0], i, emitter.call(function, arguments))};
  };
  if (!emitter.target().is_gpu()) return emitter.fold(0, lanes, 1, {zeros}, with_result)[0];
  // A GPU cannot index its registers.
  Vals results{zeros};
  for (int i = 0; i < lanes; ++i) results = with_result(emitter.index(i), results);
  return results[0];
}

/// 2^n exp(r), where x = n log(2) + r. 2^n is applied as two factors, which together reach the denormals and infinity.
Val exp(Val x) {
  // Here both factors' exponent fields are 0. So a masked score gives 0 without an underflow, which can be slow.
  constexpr double kLowest = -2 * kExponentBias * std::numbers::ln2;
  constexpr double kOverflows = 89;
  constexpr double kBiasedRounder = kRounder + 2 * kExponentBias;
  const Val clamped = min(kOverflows, max(kLowest, x));  // In this order a NaN passes through.
  const Val rounded = fma(clamped, std::numbers::log2e, kBiasedRounder);
  const Val r = subtract_multiple(clamped, rounded - kBiasedRounder, coefficients::kLn2Parts);
  const Val first = (bits(rounded) >> 1) << kFractionBits;
  const Val second = (bits(rounded) << kFractionBits) - first;
  return fma(polynomial(r, coefficients::kExp), r, 1) * from_bits(first) * from_bits(second);
}

/// n log(2) + log(1 + r), where x = 2^n (1 + r).
Val log(Val x) {
  constexpr auto kSqrtHalfBits = std::bit_cast<int32_t>(std::numbers::sqrt2_v<float> / 2);
  const Val is_tiny = x < std::numeric_limits<float>::min();
  const Val normal = bits(select(is_tiny, x * (1 << kFractionBits), x));
  const Val exponent = (normal - kSqrtHalfBits) >> kFractionBits;
  const Val r = from_bits(normal - (exponent << kFractionBits)) - 1;
  const Val n = convert(select(is_tiny, exponent - kFractionBits, exponent), kF32);
  const Val result = fma(n, std::numbers::ln2, fma(r * r, polynomial(r, coefficients::kLog), r));
  const Val not_positive = select(equal(x, 0), x.emitter->constant(kF32, -kInfinity), kNan);
  return select(x > 0, select(x < kInfinity, result, x), not_positive);
}

/// 2^n (exp(r) - 1) + 2^n - 1, where x = n log(2) + r. It is computed at half its size, since 2^n may overflow.
Val expm1(Val x) {
  constexpr double kRoundsToMinusOne = -20;
  constexpr double kOverflows = 89;
  constexpr std::array kTaylor = {1.0 / 2, 1.0 / 6, 1.0 / 24, 1.0 / 120, 1.0 / 720, 1.0 / 5040};
  const Val clamped = min(kOverflows, max(kRoundsToMinusOne, x));  // In this order a NaN passes through.
  const Val rounded = fma(clamped, std::numbers::log2e, kRounder);
  const Val n = rounded - kRounder;
  const Val r = subtract_multiple(clamped, n, coefficients::kLn2Parts);
  const Val of_rest = fma(r * r, polynomial(r, kTaylor), r);
  const Val half_power = from_bits((bits(rounded) + (kExponentBias - 1)) << kFractionBits);
  return select(equal(x, 0), x, select(equal(n, 0), of_rest, fma(half_power, of_rest, half_power - 0.5) * 2));
}

/// log(1 + x), corrected for what that sum has lost.
Val log1p(Val x) {
  const Val sum = x + 1;
  const Val correction = select((sum > 0) & (sum < kInfinity), (x - (sum - 1)) / sum, 0.0);
  return select(equal(x, 0), x, log(sum) + correction);
}

/// An odd function that rises to 1, as v / (v + kOffset) for a v that grows very fast with |x|. The quotient never
/// exceeds 1, becomes exactly 1, and damps the errors of v on the way. Each step of v += v^2 doubles v's degree in one
/// instruction, and keeps its relative accuracy near 0.
Val saturating(Val x, std::span<const double> coefficients, int steps) {
  constexpr double kSaturated = 10;
  const Val magnitude = min(kSaturated, abs(x));  // In this order a NaN passes through.
  Val v = magnitude * polynomial(magnitude, coefficients);
  for (int step = 0; step < steps; ++step) v = fma(v, v, v);
  return from_bits(bits(v / (v + coefficients::kOffset)) | sign_bit(x));
}

/// kSin or kCos, as plus or minus sin(r) or cos(r), where |x| = n pi / 2 + r.
Val sinusoid(MathFunction function, Val x) {
  Emitter& emitter = *x.emitter;
  // Beyond this, the parts of pi / 2 hold too few bits.
  constexpr double kLargest = 0x1p18;
  const Val magnitude = abs(x);
  const Val rounded = fma(magnitude, 2 * std::numbers::inv_pi, kRounder);
  const Val n = rounded - kRounder;
  const Val r =
      emitter.target().has_fma
          ? subtract_multiple(magnitude, n, coefficients::kHalfPiParts)
          : convert(subtract_multiple(convert(magnitude, kF64), convert(n, kF64), coefficients::kHalfPiWideParts),
                    kF32);
  const Val square = r * r;
  const Val sine = fma(r * square, polynomial(square, coefficients::kSin), r);
  const Val cosine = fma(square, polynomial(square, coefficients::kCos), 1);

  const bool is_sin = function == MathFunction::kSin;
  const Val quadrant = is_sin ? bits(rounded) : bits(rounded) + 1;
  const Val of_magnitude = bits(select(equal(quadrant & 1, 0), sine, cosine)) ^ ((quadrant >> 1) << 31);
  const Val result = from_bits(is_sin ? of_magnitude ^ sign_bit(x) : of_magnitude);

  const Val is_huge = magnitude > kLargest;
  return emitter.branch(
      any(is_huge), [&] { return Vals{select(is_huge, call_libm(function, std::array{x}), result)}; },
      [&] { return Vals{result}; }, Emitter::Odds::kRarely)[0];
}

}  // namespace

Val emit_math_function(MathFunction function, std::span<const Val> operands) {
  const Val x = operands.front();
  if (x.dtype != kF32) return call_libm(function, operands);
  switch (function) {
    case MathFunction::kExp: return exp(x);
    case MathFunction::kLog: return log(x);
    case MathFunction::kExpm1: return expm1(x);
    case MathFunction::kLog1p: return log1p(x);
    case MathFunction::kTanh: return saturating(x, coefficients::kTanh, 1);
    case MathFunction::kErf: return saturating(x, coefficients::kErf, 2);
    case MathFunction::kSin:
    case MathFunction::kCos: return sinusoid(function, x);
    default: return call_libm(function, operands);
  }
}

Val exp_of_nonpositive(Val x, double factor) {
  if (x.dtype != kF32) return emit_math_function(MathFunction::kExp, Vals{x * factor});
  // It is 2^n 2^r, where the exponent field of 2^n is 0 at the lowest n.
  constexpr double kBiasedRounder = kRounder + kExponentBias;
  const double to_base_two = factor * std::numbers::log2e;
  const Val clamped = max(-kExponentBias / to_base_two, x);  // In this order a NaN passes through.
  const Val rounded = fma(clamped, to_base_two, kBiasedRounder);
  const Val r = fma(clamped, to_base_two, kBiasedRounder - rounded);
  auto in_base_two = coefficients::kExp;
  for (size_t i = 0; i < in_base_two.size(); ++i) in_base_two[i] *= std::pow(std::numbers::ln2, i + 1);
  return fma(polynomial(r, in_base_two), r, 1) * from_bits(bits(rounded) << kFractionBits);
}

}  // namespace fusee::codegen
