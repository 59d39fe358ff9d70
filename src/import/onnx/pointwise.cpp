// Elementwise ops, casts and activations.
#include <cmath>

#include "import/onnx/table.h"
#include "ops/activations.h"

namespace fusee::onnx {
namespace {

using enum ScalarOp;
using namespace ops;

Entry plain(std::string_view name, ScalarOp op) {
  return {name, kPointwise, [op](Call& c) -> Results {
            require(c.count() == info(op).arity, "it takes {} inputs", info(op).arity);
            return elementwise(op, c.all());
          }};
}

Entry unary(std::string_view name, Value (*function)(Value)) {
  return {name, kPointwise, [function](Call& c) -> Results { return function(c[0]); }};
}

Value fold(const Call& c, Value (*combine)(Value, Value)) {
  Value total = c[0];
  for (size_t i = 1; i < c.count(); ++i) total = combine(total, c[i]);
  return total;
}

Value pow(const Call& c) {
  constexpr double kLargestExact = 0x1p24;
  const Value base = c[0];
  const std::optional<Scalar> known = constant_value(c[1]);
  if (known && is_float(base.dtype())) {
    const double exponent = std::visit([](auto x) { return static_cast<double>(x); }, *known);
    // Only whole exponents: constant_power uses sqrt for 0.5 and -0.5, which differs from pow at -0.0 and -infinity.
    if (exponent == std::trunc(exponent) && std::abs(exponent) <= kLargestExact)
      return broadcast_to(constant_power(base, exponent), broadcast_shapes(base.shape(), c[1].shape()));
  }
  // Casting the exponent to the base's dtype could change whether it is odd, whole or positive, so both are widened.
  DType dtype = base.dtype();
  if (c[1].dtype() != dtype) dtype = is_float(dtype) || is_float(c[1].dtype()) ? DType::kF64 : DType::kI64;
  return cast(power(cast(base, dtype), cast(c[1], dtype)), base.dtype());
}

Value logarithm(Value x) {
  const Value precise = recognise_softmax_log(x);
  return precise ? precise : log(x);
}

Value modulo(const Call& c) {
  if (c.flag("fmod")) return elementwise(kRem, c[0], c[1]);
  const Value rest = remainder(c[0], c[1]);
  return is_float(rest.dtype()) ? select(equal(rest, 0), elementwise(kCopySign, 0, c[1]), rest) : rest;
}

/// A bound that is left out is the largest finite number, so infinity is clipped too.
Value clip(const Call& c) {
  const Value x = widen(c[0]);
  const auto bound = [&](const char* name, size_t i, double sign) {
    if (c.attribute(name)) return c.number(x.dtype(), c.real(name));
    if (c.has(i) || !is_float(x.dtype())) return widen(scalar(c.optional(i)));
    return c.number(x.dtype(), sign * largest_finite(c[0].dtype()));
  };
  return cast(clamp(x, bound("min", 1, -1), bound("max", 2, 1)), c[0].dtype());
}

Value is_infinite(const Call& c) {
  const Value above = equal(c[0], kInfinity) & c.number(DType::kBool, c.integer("detect_positive", 1));
  return above | (equal(c[0], -kInfinity) & c.number(DType::kBool, c.integer("detect_negative", 1)));
}

Value bit_cast(const Call& c) {
  const DType to = dtype_of(c.integer("to"));
  require(size_of(to) == size_of(c[0].dtype()), "{} and {} differ in size", to_string(c[0].dtype()), to_string(to));
  if (to == c[0].dtype() || (is_integer(to) && !is_float(c[0].dtype()))) return cast(c[0], to);
  return c.builder().add(op::Elementwise{ScalarOp::kBitCast, to}, {c[0]});
}

Value gelu_of(const Call& c) {
  return c.choice("approximate", {"none", "tanh"}) == "tanh" ? gelu_tanh(c[0]) : gelu(c[0]);
}
Value swish(const Call& c) { return c[0] * sigmoid(c[0] * c.real("alpha", 1)); }

}  // namespace

Entries pointwise_entries() {
  return {
      plain("Abs", kAbs),
      plain("Neg", kNeg),
      plain("Floor", kFloor),
      plain("Ceil", kCeil),
      plain("Round", kRound),
      plain("Sqrt", kSqrt),
      plain("Exp", kExp),
      plain("Expm1", kExpm1),
      plain("Log1p", kLog1p),
      plain("Erf", kErf),
      plain("Sin", kSin),
      plain("Cos", kCos),
      plain("Tan", kTan),
      plain("Asin", kAsin),
      plain("Acos", kAcos),
      plain("Atan", kAtan),
      plain("Sinh", kSinh),
      plain("Cosh", kCosh),
      plain("Tanh", kTanh),
      plain("Asinh", kAsinh),
      plain("Acosh", kAcosh),
      plain("Atanh", kAtanh),
      plain("Add", kAdd),
      plain("Sub", kSub),
      plain("Mul", kMul),
      plain("Div", kDiv),
      plain("Not", kNot),
      plain("And", kAnd),
      plain("Or", kOr),
      plain("Xor", kXor),
      plain("BitwiseNot", kNot),
      plain("BitwiseAnd", kAnd),
      plain("BitwiseOr", kOr),
      plain("BitwiseXor", kXor),
      plain("Equal", kEq),
      plain("Less", kLt),
      plain("LessOrEqual", kLe),
      unary("Log", logarithm),
      unary("Sign", [](Value x) { return is_float(x.dtype()) ? select(is_nan(x), x, sign(x)) : sign(x); }),
      unary("Reciprocal", reciprocal),
      unary("IsNaN", is_nan),
      unary("Relu", relu),
      unary("Sigmoid", sigmoid),
      unary("HardSwish", [](Value x) { return x * minimum(maximum(x * (1.0 / 6) + 0.5, 0), 1); }),
      unary("Mish", mish),
      unary("Softsign", [](Value x) { return x / (abs(x) + 1); }),
      unary("Softplus", [](Value x) { return maximum(x, 0) + log1p(exp(-abs(x))); }),
      {"Greater", kPointwise, [](Call& c) { return c[0] > c[1]; }},
      {"GreaterOrEqual", kPointwise, [](Call& c) { return c[0] >= c[1]; }},
      {"Where", kAligned, [](Call& c) { return select(c[0], c[1], c[2]); }},
      {"Sum", kPointwise, [](Call& c) { return fold(c, add); }},
      {"Mean", kPointwise, [](Call& c) { return fold(c, add) / c.count(); }},
      {"Max", kPointwise, [](Call& c) { return fold(c, larger); }},
      {"Min", kPointwise, [](Call& c) { return fold(c, smaller); }},
      {"Pow", kPointwise, pow},
      {"Mod", kPointwise, modulo},
      {"Clip", kPlain, clip},
      {"IsInf", kWide, is_infinite},
      {"BitShift", kAligned,
       [](Call& c) {
         return elementwise(c.choice("direction", {"LEFT", "RIGHT"}) == "LEFT" ? kShl : kShr, c[0], c[1]);
       }},
      {"Cast", kPlain, [](Call& c) { return cast(c[0], dtype_of(c.integer("to"))); }},
      {"CastLike", kPlain, [](Call& c) { return cast(c[0], c[1].dtype()); }},
      {"BitCast", kPlain, bit_cast},
      {"Gelu", kWide, gelu_of},
      {"GeGLU", kPointwise, [](Call& c) { return gelu_of(c) * c[1]; }},
      {"Swish", kWide, swish},
      {"SwiGLU", kPointwise, [](Call& c) { return swish(c) * c[1]; }},
      {"LeakyRelu", kWide, [](Call& c) { return leaky_relu(c[0], c.real("alpha", 0.01F)); }},
      {"PRelu", kPointwise, [](Call& c) { return leaky_relu(c[0], c[1]); }},
      {"Elu", kWide, [](Call& c) { return elu(c[0], c.real("alpha", 1), 1, 1); }},
      {"Celu", kWide, [](Call& c) { return elu(c[0], c.real("alpha", 1), 1, 1 / c.real("alpha", 1)); }},
      {"Selu", kWide, [](Call& c) { return elu(c[0], c.real("alpha", 1.6732632F), c.real("gamma", 1.050701F), 1); }},
      {"ThresholdedRelu", kWide, [](Call& c) { return select(c[0] > c.real("alpha", 1), c[0], 0); }},
      {"HardSigmoid", kWide,
       [](Call& c) { return minimum(maximum(c[0] * c.real("alpha", 0.2F) + c.real("beta", 0.5), 0), 1); }},
      {"Shrink", kWide,
       [](Call& c) {
         const double limit = c.real("lambd", 0.5);
         const double bias = c.real("bias", 0);
         const Value x = is_float(c[0].dtype()) ? c[0] : cast(c[0], DType::kF64);
         return cast(select(x < -limit, x + bias, select(x > limit, x - bias, 0)), c[0].dtype());
       }},
  };
}

}  // namespace fusee::onnx
