#include "codegen/scalar_ops.h"

#include <cmath>
#include <limits>

#include "codegen/half.h"
#include "codegen/special_functions.h"
#include "support/error.h"

namespace fusee::codegen {
namespace {

using enum DType;

int bit_count(DType dtype) { return 8 * size_of(dtype); }

Val float_to_integer(Val x, DType to) {
  const DType wide = to == kI64 || is_unsigned(to) ? kI64 : kI32;
  const int64_t least = std::numeric_limits<int64_t>::min() >> (64 - bit_count(wide));
  Val whole = select(abs(x) < -static_cast<double>(least), convert(x, wide), least);
  if (to == kU64) whole = select((x >= 0x1p63) & (x < 0x1p64), convert(x - 0x1p63, kI64) | least, whole);
  return convert(whole, to);
}

Val cast(Val x, DType to) {
  if (x.dtype == to) return x;
  if (is_half(x.dtype)) return cast(widen_half(x), to);
  if (is_half(to)) return round_to_half(cast(x, kF32), to);
  if (to == kBool) return not_equal(x, 0);
  return is_float(x.dtype) && is_integer(to) ? float_to_integer(x, to) : convert(x, to);
}

void fault_where(Val bad, Val active, Fault fault) {
  Emitter& emitter = *bad.emitter;
  emitter.when(any(active ? bad & active : bad), [&] { emitter.record_fault(fault); }, Emitter::Odds::kRarely);
}

/// kDiv or kRem.
Val divide_integers(Instruction instruction, Val a, Val b, Val active) {
  const std::optional<Scalar> constant = known_in_every_lane(b);
  if (constant && *constant != Scalar{0} && *constant != Scalar{-1}) return binary(instruction, a, b);

  const Val by_zero = equal(b, 0);
  fault_where(by_zero, active, Fault::kZeroDivisor);
  if (is_unsigned(b.dtype)) return binary(instruction, a, select(by_zero, 1, b));

  // The instruction traps on the least value over -1.
  const Val by_minus_one = equal(b, -1);
  const Val result = binary(instruction, a, select(by_zero | by_minus_one, 1, b));
  return instruction == Instruction::kDiv ? select(by_minus_one, -result, result) : result;
}

/// kShl or kShr.
Val shift(Instruction instruction, Val x, Val count) {
  const int most = bit_count(x.dtype) - 1;
  const Val safe = count & most;
  const Val in_range = equal(safe, count);
  if (instruction == Instruction::kShr && !is_unsigned(x.dtype)) return x >> select(in_range, count, most);
  return select(in_range, binary(instruction, x, safe), 0);
}

/// kMin or kMax. The instruction gives its second operand when they tie and when either is a NaN, so only a NaN in
/// the first needs more work.
Val extremum(Instruction instruction, Val a, Val b) {
  if (!is_float(a.dtype)) return binary(instruction, a, b);
  const auto number = [](Val x) {
    return std::get<double>(known_in_every_lane(x).value_or(std::numeric_limits<double>::quiet_NaN()));
  };
  if (!std::isnan(number(a))) return binary(instruction, a, b);
  if (std::isnan(number(b))) return select(is_nan(a), a, binary(instruction, a, b));
  // Only zeros can tie and still differ.
  if (number(b) != 0) return binary(instruction, b, a);
  return select(instruction == Instruction::kMin ? b <= a : a <= b, b, a);
}

/// The two enums list the special functions in the same order.
constexpr MathFunction math_function(ScalarOp op) {
  return static_cast<MathFunction>(static_cast<int>(op) - static_cast<int>(ScalarOp::kExp));
}
static_assert(math_function(ScalarOp::kExp) == MathFunction::kExp);
static_assert(math_function(ScalarOp::kHypot) == MathFunction::kHypot);

}  // namespace

Val emit_scalar_op(ScalarOp op, DType result, std::span<const Val> operands, Val active) {
  invariant(std::ssize(operands) == info(op).arity && info(op).accepts(operands.back().dtype),
            "a scalar op has the wrong operands");
  const Val a = operands.front();
  const Val b = operands.back();
  switch (op) {
    using enum ScalarOp;
    case kCopy: return a;
    case kCast: return cast(a, result);
    case kBitCast: return bitcast(a, result);
    case kSelect: return select(a, operands[1], b);
    case kNeg: return -a;
    case kAbs: return is_unsigned(a.dtype) ? a : abs(a);
    case kNot: return ~a;
    case kFloor: return floor(a);
    case kCeil: return ceil(a);
    case kTrunc: return trunc(a);
    case kRound: return round_even(a);
    case kSqrt: return sqrt(a);
    case kAdd: return a + b;
    case kSub: return a - b;
    case kMul: return a * b;
    case kDiv: return is_float(a.dtype) ? a / b : divide_integers(Instruction::kDiv, a, b, active);
    case kRem:
      return is_float(a.dtype) ? emit_math_function(MathFunction::kFmod, operands)
                               : divide_integers(Instruction::kRem, a, b, active);
    case kMin: return extremum(Instruction::kMin, a, b);
    case kMax: return extremum(Instruction::kMax, a, b);
    case kCopySign: return copysign(a, b);
    case kAnd: return a & b;
    case kOr: return a | b;
    case kXor: return a ^ b;
    case kShl: return shift(Instruction::kShl, a, b);
    case kShr: return shift(Instruction::kShr, a, b);
    case kEq: return equal(a, b);
    case kNe: return not_equal(a, b);
    case kLt: return a < b;
    case kLe: return a <= b;
    case kLgamma: return emit_math_function(MathFunction::kLgamma, operands);
    case kCheck: fault_where(~b, active, Fault::kBadValue); return a;
    default: return emit_math_function(math_function(op), operands);
  }
}

}  // namespace fusee::codegen
