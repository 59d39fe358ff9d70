// Elementwise ops of several operands.
#include <cmath>

#include "graph/scalar.h"
#include "import/aten/promotion.h"
#include "import/aten/table.h"
#include "ops/math.h"
#include "support/error.h"

namespace fusee::aten {
namespace {

using enum ScalarOp;
using Binary = Value (*)(Value, Value);

template <ScalarOp kOp>
Value primitive(Value a, Value b) {
  return elementwise(kOp, a, b);
}

template <ScalarOp kOp>
Value swapped(Value a, Value b) {
  return elementwise(kOp, b, a);
}

Value wide_operand(const Call& c, Key key, DType dtype) { return ops::widen(c.operand(key, dtype)); }

template <Binary kFunction>
Value promoted(const Call& c) {
  const DType dtype = common_dtype(c, {0, 1});
  return kFunction(c.operand(0, dtype), c.operand(1, dtype));
}

/// Integers become floats.
template <Binary kFunction>
Value floating(const Call& c) {
  const DType dtype = float_dtype(c, {0, 1});
  return cast(kFunction(wide_operand(c, 0, dtype), wide_operand(c, 1, dtype)), dtype);
}

/// Eager refuses integers.
template <Binary kFunction>
Value floats_only(const Call& c) {
  require(is_float(common_dtype(c, {0, 1})), "it takes floats");
  return floating<kFunction>(c);
}

template <ScalarOp kOp>
Value logical(const Call& c) {
  return elementwise(kOp, c.operand(0, DType::kBool), c.operand(1, DType::kBool));
}

/// Multiplies or divides. For half types, eager uses a second operand of one element in f32, without first rounding it
/// to the half type.
Value scale(const Call& c, Binary function, DType dtype) {
  if (is_half(dtype) && (!c.is<Value>(1) || c.tensor(1).type().numel() == 1)) {
    return cast(function(wide_operand(c, 0, dtype), c.operand(1, DType::kF32)), dtype);
  }
  return function(c.operand(0, dtype), c.operand(1, dtype));
}

Value divide(const Call& c) {
  const std::string_view mode = c.text("rounding_mode");
  if (mode.empty()) return scale(c, primitive<kDiv>, float_dtype(c, {0, 1}));
  require(mode == "floor" || mode == "trunc", "the rounding mode '{}' is unknown", mode);
  return scale(c, mode == "floor" ? ops::floor_divide : ops::trunc_divide, common_dtype(c, {0, 1}));
}

/// Computes kFunction(argument kFirst, alpha * argument kSecond).
template <Binary kFunction, int kFirst = 0, int kSecond = 1>
Value with_alpha(const Call& c) {
  const DType dtype = common_dtype(c, {0, 1});
  require(is_float(dtype) || !c.is<double>("alpha"), "alpha is a float, for integer operands");
  require(dtype == DType::kBool || !c.is<bool>("alpha"), "alpha is a bool, for operands that are not");
  Value second = wide_operand(c, kSecond, dtype);
  if (!c.equals("alpha", 1)) second = ops::multiply(second, ops::widen(c.checked_operand("alpha", dtype)));
  return cast(kFunction(wide_operand(c, kFirst, dtype), second), dtype);
}

template <int kFirst, int kSecond>
Value subtract(const Call& c) {
  require(common_dtype(c, {0}) != DType::kBool && common_dtype(c, {1}) != DType::kBool, "it does not take bools");
  return with_alpha<primitive<kSub>, kFirst, kSecond>(c);
}

template <ScalarOp kOp>
Value add_scaled(const Call& c) {
  const DType dtype = common_dtype(c, {0, 1, 2});
  require(kOp == kMul || is_float(common_dtype(c, {1, 2})), "it does not divide integers");
  const Value scaled = c.checked_operand("value", compute_dtype(dtype)) * wide_operand(c, 1, dtype);
  return cast(wide_operand(c, 0, dtype) + elementwise(kOp, scaled, wide_operand(c, 2, dtype)), dtype);
}

Value power_of_number(const Call& c) {
  if (c.is<Dim>(1) && !c.size(1).is_constant() && is_float(c.tensor(0).dtype())) return promoted<ops::power>(c);
  const DType dtype = common_dtype(c, {0, 1});
  const Value base = c.operand(0, dtype);
  const Value exponent = c.checked_operand(1, dtype);
  if (!is_float(dtype)) {
    require(c.number(1) >= 0, "an integer has a negative exponent");
    return ops::integer_power(base, c.is<bool>(1) ? int64_t{c.flag(1)} : c.integer(1));
  }
  // Eager takes no square root for f16, and rounds each of its few multiplications for bf16.
  if (dtype == DType::kF16 && std::abs(c.number(1)) == 0.5) return ops::power(base, exponent);
  if (dtype == DType::kBF16 && (c.equals(1, 3) || c.equals(1, -2))) return ops::constant_power(base, c.number(1));
  return cast(ops::constant_power(ops::widen(base), std::get<double>(convert(c.number(1), dtype))), dtype);
}

/// The logarithm is rounded to a half type before it is multiplied.
Value xlogy(const Call& c) {
  const DType dtype = float_dtype(c, {0, 1});
  return ops::xlogy(c.operand(0, dtype), c.operand(1, dtype));
}

/// Applies kFunction, but where one operand is NaN the result is the other operand.
template <Binary kFunction>
Value ignoring_nan(Value a, Value b) {
  return select(ops::is_nan(a), b, select(ops::is_nan(b), a, kFunction(a, b)));
}

Value clamp(const Call& c) {
  require(c.has("min") || c.has("max"), "it needs a bound");
  const DType dtype = c.has(2) ? common_dtype(c, {0, 1, 2}) : common_dtype(c, {0, 1});
  const auto bound = [&](Key key) { return c.has(key) ? c.bound(key, dtype) : Value(); };
  return ops::clamp(c.operand(0, dtype), bound("min"), bound("max"));
}

Value lerp(const Call& c) {
  const DType dtype = c.tensor(0).dtype();
  require(is_float(dtype) && c.tensor(1).dtype() == dtype, "the ends must be floats of one dtype");
  const Value weight = c.is<Value>(2) ? wide_operand(c, 2, dtype) : c.operand(2, compute_dtype(dtype));
  return cast(ops::lerp(wide_operand(c, 0, dtype), wide_operand(c, 1, dtype), weight), dtype);
}

Value condition(const Call& c, Key key) {
  require(c.tensor(key).dtype() == DType::kBool, "the condition is not a bool");
  return c.operand(key, DType::kBool);
}

Value where(const Call& c) {
  const DType dtype = common_dtype(c, {1, 2});
  return select(condition(c, 0), c.operand(1, dtype), c.operand(2, dtype));
}

Value masked_fill(const Call& c) {
  const DType dtype = c.tensor(0).dtype();
  return select(condition(c, "mask"), c.checked_operand("value", dtype), c.operand(0, dtype));
}

constexpr Entry kEntries[] = {
    {"add.Tensor, add.Scalar", "self, other, alpha=1", with_alpha<ops::add>},
    {"sub.Tensor, sub.Scalar, subtract.Tensor, subtract.Scalar", "self, other, alpha=1", subtract<0, 1>},
    {"rsub.Tensor, rsub.Scalar", "self, other, alpha=1", subtract<1, 0>},
    {"mul.Tensor, mul.Scalar, multiply.Tensor, multiply.Scalar", "self, other",
     [](const Call& c) { return scale(c, ops::multiply, common_dtype(c, {0, 1})); }},
    {"div.Tensor, div.Scalar, divide.Tensor, divide.Scalar, true_divide.Tensor, true_divide.Scalar", "self, other",
     divide},
    {"div.Tensor_mode, div.Scalar_mode, divide.Tensor_mode, divide.Scalar_mode", "self, other, rounding_mode", divide},
    {"floor_divide, floor_divide.Scalar", "self, other",
     [](const Call& c) { return scale(c, ops::floor_divide, common_dtype(c, {0, 1})); }},
    {"remainder.Tensor, remainder.Scalar, remainder.Scalar_Tensor", "self, other", promoted<ops::remainder>},
    {"fmod.Tensor, fmod.Scalar", "self, other", promoted<primitive<kRem>>},
    {"addcmul", "self, tensor1, tensor2, value=1", add_scaled<kMul>},
    {"addcdiv", "self, tensor1, tensor2, value=1", add_scaled<kDiv>},
    {"lerp.Tensor, lerp.Scalar", "self, end, weight", lerp},

    {"pow.Tensor_Tensor, pow.Scalar", "self, exponent", promoted<ops::power>},
    {"pow.Tensor_Scalar", "self, exponent", power_of_number},
    {"square", "self", [](const Call& c) { return forward(c, "pow.Tensor_Scalar", {c.argument(0), {Dim(2)}})[0]; }},
    {"atan2, arctan2", "self, other", floating<primitive<kAtan2>>},
    {"copysign.Tensor, copysign.Scalar", "self, other", floating<primitive<kCopySign>>},
    {"xlogy.Tensor, xlogy.Scalar_Self, xlogy.Scalar_Other, special_xlogy, special_xlogy.self_scalar, "
     "special_xlogy.other_scalar",
     "self, other", xlogy},
    {"hypot", "self, other", floats_only<primitive<kHypot>>},
    {"logaddexp", "self, other", floats_only<ops::log_add_exp>},

    {"maximum, max.other", "self, other", promoted<ops::larger>},
    {"minimum, min.other", "self, other", promoted<ops::smaller>},
    {"fmax", "self, other", promoted<ignoring_nan<ops::larger>>},
    {"fmin", "self, other", promoted<ignoring_nan<ops::smaller>>},
    {"clamp, clamp.Tensor, clip, clip.Tensor", "self, min=None, max=None", clamp},
    {"clamp_min, clamp_min.Tensor", "self, min", clamp},
    {"clamp_max, clamp_max.Tensor", "self, max", clamp},
    {"where.self, where.ScalarSelf, where.ScalarOther, where.Scalar", "condition, self, other", where},
    {"masked_fill.Scalar, masked_fill.Tensor", "self, mask, value", masked_fill},

    {"eq.Tensor, eq.Scalar", "self, other", promoted<primitive<kEq>>},
    {"ne.Tensor, ne.Scalar, not_equal.Tensor, not_equal.Scalar", "self, other", promoted<primitive<kNe>>},
    {"lt.Tensor, lt.Scalar, less.Tensor, less.Scalar", "self, other", promoted<primitive<kLt>>},
    {"le.Tensor, le.Scalar, less_equal.Tensor, less_equal.Scalar", "self, other", promoted<primitive<kLe>>},
    {"gt.Tensor, gt.Scalar, greater.Tensor, greater.Scalar", "self, other", promoted<swapped<kLt>>},
    {"ge.Tensor, ge.Scalar, greater_equal.Tensor, greater_equal.Scalar", "self, other", promoted<swapped<kLe>>},

    {"logical_and", "self, other", logical<kAnd>},
    {"logical_or", "self, other", logical<kOr>},
    {"logical_xor", "self, other", logical<kXor>},
    {"bitwise_and.Tensor, bitwise_and.Scalar, bitwise_and.Scalar_Tensor, __and__.Tensor, __and__.Scalar", "self, other",
     promoted<primitive<kAnd>>},
    {"bitwise_or.Tensor, bitwise_or.Scalar, bitwise_or.Scalar_Tensor, __or__.Tensor, __or__.Scalar", "self, other",
     promoted<primitive<kOr>>},
    {"bitwise_xor.Tensor, bitwise_xor.Scalar, bitwise_xor.Scalar_Tensor, __xor__.Tensor, __xor__.Scalar", "self, other",
     promoted<primitive<kXor>>},
    {"bitwise_left_shift.Tensor, bitwise_left_shift.Tensor_Scalar, bitwise_left_shift.Scalar_Tensor, "
     "__lshift__.Tensor, __lshift__.Scalar",
     "self, other", promoted<primitive<kShl>>},
    {"bitwise_right_shift.Tensor, bitwise_right_shift.Tensor_Scalar, bitwise_right_shift.Scalar_Tensor, "
     "__rshift__.Tensor, __rshift__.Scalar",
     "self, other", promoted<primitive<kShr>>},
};

}  // namespace

std::span<const Entry> arithmetic_entries() { return kEntries; }

}  // namespace fusee::aten
