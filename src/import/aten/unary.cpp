// Elementwise ops of one operand.
#include <numbers>

#include "import/aten/promotion.h"
#include "import/aten/table.h"
#include "ops/activations.h"
#include "ops/math.h"

namespace fusee::aten {
namespace {

using enum ScalarOp;

template <ScalarOp kOp>
Value primitive(Value x) {
  return elementwise(kOp, {x});
}

template <Value (*kFunction)(Value)>
Value same_dtype(const Call& c) {
  return kFunction(c.tensor(0));
}

/// Integers become floats.
template <Value (*kFunction)(Value)>
Value floating(const Call& c) {
  const DType dtype = float_dtype(c, {0});
  return cast(kFunction(ops::widen(c.operand(0, dtype))), dtype);
}

template <ScalarOp kOp>
Value to_whole(Value x) {
  return is_integer(x.dtype()) ? x : primitive<kOp>(x);
}

Value fraction(Value x) { return x - ops::trunc(x); }
Value to_radians(Value x) { return x * (std::numbers::pi / 180); }
Value to_degrees(Value x) { return x * (180 / std::numbers::pi); }
Value is_positive_inf(Value x) { return ops::is_inf(x) & (x > 0); }
Value is_negative_inf(Value x) { return ops::is_inf(x) & (x < 0); }
Value is_finite(Value x) { return ~(ops::is_nan(x) | ops::is_inf(x)); }
Value logical_not(Value x) { return ~cast(x, DType::kBool); }

Value nan_to_num(const Call& c) {
  const Value x = c.tensor(0);
  if (!is_float(x.dtype())) return x;
  const auto replacement = [&](Key key, double otherwise) { return c.has(key) ? c.number(key) : otherwise; };
  const double largest = ops::largest_finite(x.dtype());
  return select(ops::is_nan(x), replacement("nan", 0),
                select(is_positive_inf(x), replacement("posinf", largest),
                       select(is_negative_inf(x), replacement("neginf", -largest), x)));
}

constexpr Entry kEntries[] = {
    {"abs, absolute", "self", same_dtype<abs>},
    {"neg, negative", "self", same_dtype<primitive<kNeg>>},
    {"sign, sgn", "self", same_dtype<ops::sign>},
    {"floor", "self", same_dtype<to_whole<kFloor>>},
    {"ceil", "self", same_dtype<to_whole<kCeil>>},
    {"trunc, fix", "self", same_dtype<to_whole<kTrunc>>},
    {"round", "self", same_dtype<to_whole<kRound>>},
    {"frac", "self", same_dtype<fraction>},
    {"bitwise_not", "self", same_dtype<primitive<kNot>>},
    {"logical_not", "self", same_dtype<logical_not>},
    {"signbit", "self", same_dtype<ops::sign_bit>},
    {"isnan", "self", same_dtype<ops::is_nan>},
    {"isinf", "self", same_dtype<ops::is_inf>},
    {"isfinite", "self", same_dtype<is_finite>},
    {"isposinf", "self", same_dtype<is_positive_inf>},
    {"isneginf", "self", same_dtype<is_negative_inf>},
    {"nan_to_num", "self, nan=None, posinf=None, neginf=None", nan_to_num},

    {"reciprocal", "self", floating<ops::reciprocal>},
    {"sqrt", "self", floating<sqrt>},
    {"rsqrt", "self", floating<ops::rsqrt>},
    {"exp", "self", floating<exp>},
    {"exp2, special_exp2", "self", floating<primitive<kExp2>>},
    {"expm1, special_expm1", "self", floating<primitive<kExpm1>>},
    {"log", "self", floating<log>},
    {"log2", "self", floating<primitive<kLog2>>},
    {"log10", "self", floating<primitive<kLog10>>},
    {"log1p, special_log1p", "self", floating<ops::log1p>},
    {"sin", "self", floating<primitive<kSin>>},
    {"cos", "self", floating<primitive<kCos>>},
    {"tan", "self", floating<primitive<kTan>>},
    {"asin, arcsin", "self", floating<primitive<kAsin>>},
    {"acos, arccos", "self", floating<primitive<kAcos>>},
    {"atan, arctan", "self", floating<primitive<kAtan>>},
    {"sinh", "self", floating<primitive<kSinh>>},
    {"cosh", "self", floating<primitive<kCosh>>},
    {"tanh", "self", floating<tanh>},
    {"asinh, arcsinh", "self", floating<primitive<kAsinh>>},
    {"acosh, arccosh", "self", floating<primitive<kAcosh>>},
    {"atanh, arctanh", "self", floating<primitive<kAtanh>>},
    {"erf, special_erf", "self", floating<erf>},
    {"erfc, special_erfc", "self", floating<primitive<kErfc>>},
    {"sigmoid, special_expit", "self", floating<ops::sigmoid>},
    {"deg2rad", "self", floating<to_radians>},
    {"rad2deg", "self", floating<to_degrees>},
};

}  // namespace

std::span<const Entry> unary_entries() { return kEntries; }

}  // namespace fusee::aten
