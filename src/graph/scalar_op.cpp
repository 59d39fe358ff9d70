#include "graph/scalar_op.h"

#include <array>
#include <limits>

namespace fusee {
namespace {

using enum ScalarOp;
constexpr int kFloats = ScalarOpInfo::kFloats;
constexpr int kIntegers = ScalarOpInfo::kIntegers;
constexpr int kBits = ScalarOpInfo::kBools | kIntegers;
constexpr int kNumbers = kIntegers | kFloats;
constexpr int kOrdered = kBits | kFloats;
constexpr int kAny = kOrdered | ScalarOpInfo::kHalves;
constexpr int kLibm = 200;

constexpr auto kTable = std::to_array<ScalarOpInfo>({
    {kCopy, "copy", 1, kAny, 0},
    {kCast, "cast", 1, kAny, 1},
    {kBitCast, "bit_cast", 1, kNumbers | ScalarOpInfo::kHalves, 1},
    {kSelect, "select", 3, kAny, 1},
    {kNeg, "neg", 1, kNumbers, 1},
    {kAbs, "abs", 1, kNumbers, 1},
    {kNot, "not", 1, kBits, 1},
    {kFloor, "floor", 1, kFloats, 1},
    {kCeil, "ceil", 1, kFloats, 1},
    {kTrunc, "trunc", 1, kFloats, 1},
    {kRound, "round", 1, kFloats, 1},
    {kSqrt, "sqrt", 1, kFloats, 10},
    {kAdd, "add", 2, kNumbers, 1},
    {kSub, "sub", 2, kNumbers, 1},
    {kMul, "mul", 2, kNumbers, 1},
    {kDiv, "div", 2, kNumbers, 8},
    {kRem, "rem", 2, kNumbers, kLibm},
    {kMin, "min", 2, kNumbers, 2},
    {kMax, "max", 2, kNumbers, 2},
    {kCopySign, "copysign", 2, kFloats, 2},
    {kAnd, "and", 2, kBits, 1},
    {kOr, "or", 2, kBits, 1},
    {kXor, "xor", 2, kBits, 1},
    {kShl, "shl", 2, kIntegers, 2},
    {kShr, "shr", 2, kIntegers, 2},
    {kCheck, "check", 2, ScalarOpInfo::kBools, 2},
    {kEq, "eq", 2, kOrdered, 1},
    {kNe, "ne", 2, kOrdered, 1},
    {kLt, "lt", 2, kOrdered, 1},
    {kLe, "le", 2, kOrdered, 1},
    {kExp, "exp", 1, kFloats, 16},
    {kLog, "log", 1, kFloats, 24},
    {kTanh, "tanh", 1, kFloats, 24},
    {kErf, "erf", 1, kFloats, 24},
    {kSin, "sin", 1, kFloats, 30},
    {kCos, "cos", 1, kFloats, 30},
    {kTan, "tan", 1, kFloats, kLibm},
    {kAsin, "asin", 1, kFloats, kLibm},
    {kAcos, "acos", 1, kFloats, kLibm},
    {kAtan, "atan", 1, kFloats, kLibm},
    {kSinh, "sinh", 1, kFloats, kLibm},
    {kCosh, "cosh", 1, kFloats, kLibm},
    {kAsinh, "asinh", 1, kFloats, kLibm},
    {kAcosh, "acosh", 1, kFloats, kLibm},
    {kAtanh, "atanh", 1, kFloats, kLibm},
    {kExp2, "exp2", 1, kFloats, kLibm},
    {kExpm1, "expm1", 1, kFloats, 20},
    {kLog2, "log2", 1, kFloats, kLibm},
    {kLog10, "log10", 1, kFloats, kLibm},
    {kLog1p, "log1p", 1, kFloats, 32},
    {kErfc, "erfc", 1, kFloats, kLibm},
    {kPow, "pow", 2, kFloats, kLibm},
    {kAtan2, "atan2", 2, kFloats, kLibm},
    {kHypot, "hypot", 2, kFloats, kLibm},
    {kLgamma, "lgamma", 1, kFloats, kLibm},
});

static_assert([] {
  for (size_t i = 0; i < kTable.size(); ++i) {
    if (static_cast<size_t>(kTable[i].op) != i) return false;
  }
  return true;
}());

int64_t largest(DType dtype) {
  if (dtype == DType::kBool) return 1;
  return static_cast<int64_t>(UINT64_MAX >> (64 - 8 * size_of(dtype) + (is_unsigned(dtype) ? 0 : 1)));
}

}  // namespace

bool ScalarOpInfo::accepts(DType dtype) const {
  if (dtype == DType::kBool) return (domain & kBools) != 0;
  if (is_half(dtype)) return (domain & kHalves) != 0;
  return (domain & (is_float(dtype) ? kFloats : kIntegers)) != 0;
}

std::span<const ScalarOpInfo> scalar_ops() { return kTable; }
const ScalarOpInfo& info(ScalarOp op) { return kTable[static_cast<size_t>(op)]; }

std::string_view to_string(ReduceKind kind) {
  static constexpr std::array kNames = {"sum", "prod", "min", "max"};
  return kNames[static_cast<size_t>(kind)];
}

ScalarOp combiner(ReduceKind kind, DType dtype) {
  if (dtype == DType::kBool) return kind == ReduceKind::kSum || kind == ReduceKind::kMax ? kOr : kAnd;
  static constexpr std::array kOps = {kAdd, kMul, kMin, kMax};
  return kOps[static_cast<size_t>(kind)];
}

Scalar identity(ReduceKind kind, DType dtype) {
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  const auto index = static_cast<size_t>(kind);
  if (is_float(dtype)) return std::array{0.0, 1.0, kInfinity, -kInfinity}[index];
  return std::array<int64_t, 4>{0, 1, largest(dtype), is_unsigned(dtype) ? 0 : -largest(dtype) - 1}[index];
}

}  // namespace fusee
