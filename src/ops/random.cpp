#include "ops/random.h"

#include <cmath>
#include <numbers>

namespace fusee::ops {
namespace {

Value shifted_right(Value x, int count) { return elementwise(ScalarOp::kShr, x, count); }

/// Output number `position` of SplitMix64 (Steele, Lea and Flood).
Value split_mix(Value seed, Value position) {
  Value z = seed + position * 0x9e3779b97f4a7c15U;
  z = (z ^ shifted_right(z, 30)) * 0xbf58476d1ce4e5b9U;
  z = (z ^ shifted_right(z, 27)) * 0x94d049bb133111ebU;
  return z ^ shifted_right(z, 31);
}

int significant_bits(DType dtype) {
  return dtype == DType::kF64 ? 53 : dtype == DType::kF32 ? 24 : dtype == DType::kF16 ? 11 : 8;
}

}  // namespace

Random Random::stream(Value number) const { return Random(split_mix(seed_, cast(number, DType::kU64) + 1)); }

Value Random::bits(const Shape& shape) {
  Builder& builder = seed_.builder();
  const Value stream = split_mix(seed_, constant(builder, DType::kU64, ++draws_));
  return split_mix(stream, cast(reshape(iota(builder, numel(shape)), shape), DType::kU64));
}

Value Random::uniform(const Shape& shape, DType dtype) {
  const int count = significant_bits(dtype);
  const Value whole = cast(shifted_right(bits(shape), 64 - count), count > 31 ? DType::kI64 : DType::kI32);
  return cast(whole, dtype) * std::ldexp(1, -count);
}

// By the method of Box and Muller.
Value Random::normal(const Shape& shape, DType dtype) {
  const Value radius = sqrt(2 * exponential(shape, dtype));
  return radius * elementwise(ScalarOp::kCos, {uniform(shape, dtype) * (2 * std::numbers::pi)});
}

Value Random::exponential(const Shape& shape, DType dtype) {
  return -log(maximum(uniform(shape, dtype), std::ldexp(1, -significant_bits(dtype) - 1)));
}

}  // namespace fusee::ops
