#include "graph/scalar.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <limits>

#include "support/error.h"

namespace fusee {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr double kNan = std::numeric_limits<double>::quiet_NaN();

/// A 16-bit IEEE format: a sign, then the exponent, then `fraction_bits`.
struct HalfFormat {
  int fraction_bits;

  static HalfFormat of(DType dtype) { return {dtype == DType::kF16 ? 10 : 7}; }
  int infinity() const { return 0x7fff >> fraction_bits << fraction_bits; }
  int least_exponent() const { return 2 - (1 << (14 - fraction_bits)); }

  double decode(uint16_t bits) const {
    const double sign = bits >> 15 != 0 ? -1 : 1;
    const int magnitude = bits & 0x7fff;
    if (magnitude >= infinity()) return std::copysign(magnitude == infinity() ? kInfinity : kNan, sign);
    // Denormals share the scale of the least normal numbers.
    const int binade = std::max((magnitude >> fraction_bits) - 1, 0);
    return sign * std::ldexp(magnitude - (binade << fraction_bits), least_exponent() + binade - fraction_bits);
  }

  uint16_t encode(double value) const {
    const int sign = std::signbit(value) ? 0x8000 : 0;
    if (std::isnan(value)) return sign | infinity() | 1 << (fraction_bits - 1);
    if (std::isinf(value)) return sign | infinity();
    const int exponent = value == 0 ? least_exponent() : std::max(std::ilogb(value), least_exponent());
    const auto steps = static_cast<int>(std::nearbyint(std::ldexp(std::abs(value), fraction_bits - exponent)));
    return sign | std::min(((exponent - least_exponent()) << fraction_bits) + steps, infinity());
  }
};

int64_t wrap(int64_t value, DType dtype) {
  switch (dtype) {
    case DType::kU8: return static_cast<uint8_t>(value);
    case DType::kU16: return static_cast<uint16_t>(value);
    case DType::kU32: return static_cast<uint32_t>(value);
    case DType::kI8: return static_cast<int8_t>(value);
    case DType::kI16: return static_cast<int16_t>(value);
    case DType::kI32: return static_cast<int32_t>(value);
    default: return value;
  }
}

/// Converts a float to an integer as x86 does: through i32 or i64, where NaN and out-of-range values become the
/// minimum.
int64_t truncate(double value, DType to) {
  if (to == DType::kU64 && value >= 0x1p63 && value < 0x1p64) return static_cast<int64_t>(static_cast<uint64_t>(value));
  const double least = to == DType::kI64 || is_unsigned(to) ? -0x1p63 : -0x1p31;
  return wrap(static_cast<int64_t>(value >= least && value < -least ? value : least), to);
}

double apply_to_floats(ScalarOp op, double a, double b) {
  using enum ScalarOp;
  switch (op) {
    case kNeg: return -a;
    case kAbs: return std::abs(a);
    case kFloor: return std::floor(a);
    case kCeil: return std::ceil(a);
    case kTrunc: return std::trunc(a);
    case kRound: return std::nearbyint(a);
    case kSqrt: return std::sqrt(a);
    case kAdd: return a + b;
    case kSub: return a - b;
    case kMul: return a * b;
    case kDiv: return a / b;
    case kRem: return std::fmod(a, b);
    case kMin: return std::isnan(a) || a < b ? a : b;
    case kMax: return std::isnan(a) || a > b ? a : b;
    case kCopySign: return std::copysign(a, b);
    case kExp: return std::exp(a);
    case kLog: return std::log(a);
    case kTanh: return std::tanh(a);
    case kErf: return std::erf(a);
    case kSin: return std::sin(a);
    case kCos: return std::cos(a);
    case kTan: return std::tan(a);
    case kAsin: return std::asin(a);
    case kAcos: return std::acos(a);
    case kAtan: return std::atan(a);
    case kSinh: return std::sinh(a);
    case kCosh: return std::cosh(a);
    case kAsinh: return std::asinh(a);
    case kAcosh: return std::acosh(a);
    case kAtanh: return std::atanh(a);
    case kExp2: return std::exp2(a);
    case kExpm1: return std::expm1(a);
    case kLog2: return std::log2(a);
    case kLog10: return std::log10(a);
    case kLog1p: return std::log1p(a);
    case kErfc: return std::erfc(a);
    case kPow: return std::pow(a, b);
    case kAtan2: return std::atan2(a, b);
    case kHypot: return std::hypot(a, b);
    case kLgamma: {
      int sign = 0;  // The plain function writes this to a global.
      return lgamma_r(a, &sign);
    }
    default: internal_error("the op is not defined for floats");
  }
}

/// The result is correct modulo 2^64; the caller wraps it to `dtype`.
uint64_t apply_to_integers(ScalarOp op, DType dtype, int64_t a, int64_t b) {
  using enum ScalarOp;
  const auto x = static_cast<uint64_t>(a);
  const auto y = static_cast<uint64_t>(b);
  const bool shifts_all_out = b < 0 || b >= int64_t{8} * size_of(dtype);
  if (op == kDiv || op == kRem) require<ZeroDivisionError>(b != 0, "integer division by zero");
  if (dtype == DType::kU64) {
    if (op == kAbs) return x;
    if (op == kDiv || op == kRem) return op == kDiv ? x / y : x % y;
    if (op == kMin || op == kMax) return op == kMin ? std::min(x, y) : std::max(x, y);
    if (op == kShr) return shifts_all_out ? 0 : x >> y;
  }
  switch (op) {
    case kNeg: return -x;
    case kAbs: return a < 0 ? -x : x;
    case kNot: return dtype == DType::kBool ? x ^ 1 : ~x;
    case kAdd: return x + y;
    case kSub: return x - y;
    case kMul: return x * y;
    case kDiv: return b == -1 ? -x : a / b;
    case kRem: return b == -1 ? 0 : a % b;
    case kMin: return std::min(a, b);
    case kMax: return std::max(a, b);
    case kAnd: return x & y;
    case kOr: return x | y;
    case kXor: return x ^ y;
    case kShl: return shifts_all_out ? 0 : x << b;
    case kShr: return a >> (shifts_all_out ? 63 : b);
    default: internal_error("the op is not defined for integers");
  }
}

template <class T>
T load(const void* elements, int64_t position) {
  T value;
  std::memcpy(&value, static_cast<const char*>(elements) + position * sizeof(T), sizeof(T));
  return value;
}

template <class T, class From>
void store(void* elements, int64_t position, From value) {
  const auto narrow = static_cast<T>(value);
  std::memcpy(static_cast<T*>(elements) + position, &narrow, sizeof(T));
}

}  // namespace

Scalar convert(Scalar value, DType to) {
  if (to == DType::kBool) return std::visit([](auto x) { return int64_t{x != 0}; }, value);
  if (is_integer(to)) {
    const double* real = std::get_if<double>(&value);
    return real ? truncate(*real, to) : wrap(std::get<int64_t>(value), to);
  }
  if (to == DType::kF64) return std::visit([](auto x) { return static_cast<double>(x); }, value);
  const double single = std::visit([](auto x) { return static_cast<float>(x); }, value);
  if (to == DType::kF32) return single;
  const HalfFormat format = HalfFormat::of(to);
  return format.decode(format.encode(single));
}

Scalar apply(ScalarOp op, DType source, DType result, std::span<const Scalar> operands) {
  invariant(std::ssize(operands) == info(op).arity, "a scalar op has the wrong number of operands");
  const Scalar& a = operands.front();
  const Scalar& b = operands.back();
  if (source == DType::kU64) {
    if (op == ScalarOp::kLt) return int64_t{bits_of(a) < bits_of(b)};
    if (op == ScalarOp::kLe) return int64_t{bits_of(a) <= bits_of(b)};
    if (op == ScalarOp::kCast && result == DType::kF64) return static_cast<double>(bits_of(a));
    if (op == ScalarOp::kCast && is_float(result)) return convert(double{static_cast<float>(bits_of(a))}, result);
  }
  switch (op) {
    case ScalarOp::kCopy: return a;
    case ScalarOp::kCast: return convert(a, result);
    case ScalarOp::kBitCast: {
      int64_t bits = 0;
      store_scalar(&bits, source, 0, a);
      return load_scalar(&bits, result, 0);
    }
    case ScalarOp::kSelect: return std::get<int64_t>(a) != 0 ? operands[1] : b;
    case ScalarOp::kCheck: require(std::get<int64_t>(b) != 0, "a value is outside the allowed range"); return a;
    case ScalarOp::kEq: return int64_t{a == b};
    case ScalarOp::kNe: return int64_t{a != b};
    case ScalarOp::kLt: return int64_t{a < b};
    case ScalarOp::kLe: return int64_t{a <= b};
    default: break;
  }
  // A double has more than twice the bits of an f32, so rounding twice gives IEEE's result for + - * / and sqrt.
  if (is_float(result)) return convert(apply_to_floats(op, std::get<double>(a), std::get<double>(b)), result);
  return wrap(static_cast<int64_t>(apply_to_integers(op, result, std::get<int64_t>(a), std::get<int64_t>(b))), result);
}

bool comes_before(DType dtype, Scalar a, Scalar b) {
  if (is_float(dtype)) return a < b || (std::isnan(std::get<double>(b)) && !std::isnan(std::get<double>(a)));
  return dtype == DType::kU64 ? bits_of(a) < bits_of(b) : a < b;
}

Scalar load_scalar(const void* elements, DType dtype, int64_t position) {
  switch (dtype) {
    case DType::kBool: return int64_t{load<uint8_t>(elements, position) != 0};
    case DType::kU8: return int64_t{load<uint8_t>(elements, position)};
    case DType::kU16: return int64_t{load<uint16_t>(elements, position)};
    case DType::kU32: return int64_t{load<uint32_t>(elements, position)};
    case DType::kI8: return int64_t{load<int8_t>(elements, position)};
    case DType::kI16: return int64_t{load<int16_t>(elements, position)};
    case DType::kI32: return int64_t{load<int32_t>(elements, position)};
    case DType::kU64:
    case DType::kI64: return load<int64_t>(elements, position);
    case DType::kF16:
    case DType::kBF16: return HalfFormat::of(dtype).decode(load<uint16_t>(elements, position));
    case DType::kF32: return double{load<float>(elements, position)};
    case DType::kF64: return load<double>(elements, position);
  }
  internal_error("a dtype is out of range");
}

void store_scalar(void* elements, DType dtype, int64_t position, Scalar value) {
  value = convert(value, dtype);
  switch (dtype) {
    case DType::kBool:
    case DType::kU8:
    case DType::kI8: return store<uint8_t>(elements, position, std::get<int64_t>(value));
    case DType::kU16:
    case DType::kI16: return store<int16_t>(elements, position, std::get<int64_t>(value));
    case DType::kU32:
    case DType::kI32: return store<int32_t>(elements, position, std::get<int64_t>(value));
    case DType::kU64:
    case DType::kI64: return store<int64_t>(elements, position, std::get<int64_t>(value));
    case DType::kF16:
    case DType::kBF16:
      return store<uint16_t>(elements, position, HalfFormat::of(dtype).encode(std::get<double>(value)));
    case DType::kF32: return store<float>(elements, position, std::get<double>(value));
    case DType::kF64: return store<double>(elements, position, std::get<double>(value));
  }
}

uint64_t bits_of(Scalar value) {
  return std::visit([](auto x) { return std::bit_cast<uint64_t>(x); }, value);
}

}  // namespace fusee
