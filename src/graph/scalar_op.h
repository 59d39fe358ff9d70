// The scalar ops of elementwise nodes and reductions, and the table of their names, dtypes and costs.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string_view>
#include <variant>

#include "shape/dtype.h"

namespace fusee {

/// What an elementwise node does. Each behaves as in eager PyTorch on the CPU: integers wrap, and floats are IEEE.
/// Half types can only be copied, cast and selected; arithmetic on them is written with casts around it.
enum class ScalarOp : uint8_t {
  kCopy,  ///< The identity. No pass removes it, and its result is always stored.
  kCast,  ///< Float to integer truncates and then wraps; anything but zero is true; to a half type goes by way of f32.
  kBitCast,  ///< The same bits, as another dtype of the same size. Not for bools.
  kSelect,
  kNeg,
  kAbs,
  kNot,
  kFloor,
  kCeil,
  kTrunc,
  kRound,  ///< Ties go to even.
  kSqrt,
  kAdd,
  kSub,
  kMul,
  kDiv,  ///< Integers round toward zero; a zero divisor is a ZeroDivisionError, and the least value over -1 wraps.
  kRem,  ///< Has the dividend's sign, like C's fmod and %. Integer divisors are checked as for kDiv.
  kMin,  ///< NaN if either is; otherwise `a < b ? a : b`.
  kMax,  ///< NaN if either is; otherwise `a > b ? a : b`.
  kCopySign,
  kAnd,
  kOr,
  kXor,
  kShl,    ///< A negative or too large count shifts every bit out.
  kShr,    ///< Arithmetic for signed types; counts as for kShl.
  kCheck,  ///< Gives the first of two bools, and raises an Error if the second is false.
  kEq,
  kNe,
  kLt,
  kLe,
  // Inlined for f32.
  kExp,
  kLog,
  kTanh,
  kErf,
  kSin,
  kCos,
  // Always from libm.
  kTan,
  kAsin,
  kAcos,
  kAtan,
  kSinh,
  kCosh,
  kAsinh,
  kAcosh,
  kAtanh,
  kExp2,
  kExpm1,
  kLog2,
  kLog10,
  kLog1p,
  kErfc,
  kPow,
  kAtan2,
  kHypot,
  kLgamma,
};

struct ScalarOpInfo {
  /// Sets of operand dtypes.
  enum Domain : uint8_t { kBools = 1, kIntegers = 2, kFloats = 4, kHalves = 8 };

  ScalarOp op;
  std::string_view name;
  int arity;
  int domain;
  int cost;  ///< Roughly, vector instructions for f32.

  bool accepts(DType dtype) const;
  bool names_dtype() const { return op == ScalarOp::kCast || op == ScalarOp::kBitCast; }
  bool compares() const { return op >= ScalarOp::kEq && op <= ScalarOp::kLe; }
};

std::span<const ScalarOpInfo> scalar_ops();
const ScalarOpInfo& info(ScalarOp op);

/// Whether `op` raises an error where its second operand is zero.
constexpr bool can_fault(ScalarOp op, DType dtype) {
  return op == ScalarOp::kCheck || ((op == ScalarOp::kDiv || op == ScalarOp::kRem) && !is_float(dtype));
}

/// One element: a double for the float dtypes, which holds each of their values exactly; else an int64_t,
/// which for u64 has the same bits.
using Scalar = std::variant<int64_t, double>;

enum class ReduceKind : uint8_t { kSum, kProd, kMin, kMax };

std::string_view to_string(ReduceKind kind);
/// The op that combines two partial results, and the result for no elements.
ScalarOp combiner(ReduceKind kind, DType dtype);
Scalar identity(ReduceKind kind, DType dtype);

}  // namespace fusee
