// Functions and operators that build the primitive nodes. Axes here are not negative, and dtypes are never promoted.
#pragma once

#include <concepts>
#include <optional>
#include <span>
#include <vector>

#include "graph/builder.h"

namespace fusee {

/// Rank 0; `value` is converted to `dtype`.
Value constant(Builder& builder, DType dtype, Scalar value);
/// `value` in the dtype and shape of `like`.
Value constant_like(Value like, Scalar value);
/// The one value of all of x's elements, if x is a constant or a view of one.
std::optional<Scalar> constant_value(Value x);
Value iota(Builder& builder, const Dim& size, const Dim& start = 0, const Dim& step = 1);
/// A size as an i64 of rank 0.
Value size_value(Builder& builder, const Dim& size);

/// A view of x. If x is itself a view, the two are composed where possible. An identity view returns x itself.
Value view(Value x, op::View view);
/// Symbolic element counts are not checked: the caller guarantees that they agree.
Value reshape(Value x, Shape shape);
/// Axis i of the result is axis order[i] of x.
Value permute(Value x, const std::vector<int>& order);
Value transpose(Value x, int a, int b);
/// NumPy's rule: axes are matched from the end, and those of constant size 1 stretch.
Value broadcast_to(Value x, const Shape& shape);
Shape broadcast_shapes(const Shape& a, const Shape& b);
/// `size` elements along `axis`, from `start`; the step may be negative.
Value slice(Value x, int axis, const Dim& start, const Dim& size, const Dim& step = 1);
/// The inverse of a permutation.
std::vector<int> inverse(const std::vector<int>& order);

Value pad(Value x, std::vector<Dim> before, std::vector<Dim> after, Value fill);
Value concat(std::span<const Value> pieces, int axis);
/// Broadcasts the indices against each other.
Value gather(Value x, std::span<const Value> indices, bool wrap);

/// The reduced axes stay, with size 1. Half types accumulate in f32 and round once, here and in scan.
Value reduce(ReduceKind kind, Value x, std::vector<int> axes);
Value scan(ReduceKind kind, Value x, int axis);

/// Broadcasts the operands. Half operands are widened to f32, and the result is rounded back.
Value elementwise(ScalarOp op, std::vector<Value> operands);
/// Returns x itself if it has that dtype.
Value cast(Value x, DType dtype);
/// Whether x is a cast from one float dtype to another.
inline bool is_float_cast(Value x) {
  return x.node().is(ScalarOp::kCast) && is_float(x.dtype()) && is_float(x.operand(0).dtype());
}
/// Forces x into a dense buffer of its own. No pass looks through this copy.
inline Value stored(Value x) { return elementwise(ScalarOp::kCopy, {x}); }

/// A Value, or a number that takes the dtype of the Value beside it.
class Operand {
 public:
  Operand(Value value) : value_(value) {}      // NOLINT(google-explicit-constructor)
  Operand(double number) : number_(number) {}  // NOLINT(google-explicit-constructor)
  template <std::integral T>
  Operand(T number) : number_(static_cast<int64_t>(number)) {}  // NOLINT(google-explicit-constructor)

  /// This operand as a Value. A number becomes a constant with the dtype of `other`, which must be a Value.
  Value beside(const Operand& other) const;

 private:
  Value value_;
  Scalar number_;
};

Value elementwise(ScalarOp op, const Operand& a, const Operand& b);
Value select(Value condition, const Operand& if_true, const Operand& if_false);

/// What the operators below take: at least one side is a Value.
template <class A, class B>
concept ValueOperands = (std::same_as<A, Value> || std::same_as<B, Value>) && std::convertible_to<A, Operand> &&
                        std::convertible_to<B, Operand>;

#define FUSEE_BINARY(name, op, left, right)        \
  template <class A, class B>                      \
    requires ValueOperands<A, B>                   \
  Value name(A a, B b) {                           \
    return elementwise(ScalarOp::op, left, right); \
  }
FUSEE_BINARY(operator+, kAdd, a, b)
FUSEE_BINARY(operator-, kSub, a, b)
FUSEE_BINARY(operator*, kMul, a, b)
FUSEE_BINARY(operator/, kDiv, a, b)
FUSEE_BINARY(operator&, kAnd, a, b)
FUSEE_BINARY(operator|, kOr, a, b)
FUSEE_BINARY(operator^, kXor, a, b)
FUSEE_BINARY(operator<, kLt, a, b)
FUSEE_BINARY(operator<=, kLe, a, b)
FUSEE_BINARY(operator>, kLt, b, a)
FUSEE_BINARY(operator>=, kLe, b, a)
FUSEE_BINARY(equal, kEq, a, b)
FUSEE_BINARY(not_equal, kNe, a, b)
FUSEE_BINARY(minimum, kMin, a, b)
FUSEE_BINARY(maximum, kMax, a, b)
#undef FUSEE_BINARY

inline Value operator-(Value x) { return elementwise(ScalarOp::kNeg, {x}); }
inline Value operator~(Value x) { return elementwise(ScalarOp::kNot, {x}); }
inline Value abs(Value x) { return elementwise(ScalarOp::kAbs, {x}); }
inline Value sqrt(Value x) { return elementwise(ScalarOp::kSqrt, {x}); }
inline Value exp(Value x) { return elementwise(ScalarOp::kExp, {x}); }
inline Value log(Value x) { return elementwise(ScalarOp::kLog, {x}); }
inline Value tanh(Value x) { return elementwise(ScalarOp::kTanh, {x}); }
inline Value erf(Value x) { return elementwise(ScalarOp::kErf, {x}); }

}  // namespace fusee
