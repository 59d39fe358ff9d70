// Elementwise functions that are short formulas in other ones.
#include <cmath>
#include <limits>
#include <numbers>

#include "import/aten/composing.h"
#include "import/aten/promotion.h"
#include "import/aten/sizes.h"
#include "ops/math.h"
#include "ops/special.h"
#include "support/error.h"

namespace fusee::aten {
namespace {

using enum ScalarOp;

constexpr double kSqrtHalf = std::numbers::sqrt2 / 2;

/// Bools and integers become floats, and half types round once.
template <Value (*kFormula)(const Call&, Value)>
Value of_floats(const Call& c) {
  const DType dtype = float_dtype(c, {0});
  return cast(kFormula(c, ops::widen(c.operand(0, dtype))), dtype);
}

Value logit(const Call& c, Value x) {
  if (c.has("eps")) {
    const Value low = c.operand("eps", x.dtype());
    x = select(low < 0, x, select(x < low, low, select(x > 1 - low, 1 - low, x)));
  }
  return log(x / (1 - x));
}

Value sinc(const Call& /*c*/, Value x) {
  const Value angle = x * std::numbers::pi;
  return select(equal(x, 0), 1, elementwise(kSin, {angle}) / angle);
}

Value entropy(const Call& /*c*/, Value x) {
  return select(x < 0, -std::numeric_limits<double>::infinity(), select(equal(x, 0), 0, -x * log(x)));
}

Value normal_distribution(const Call& /*c*/, Value x) { return (1 + erf(x * kSqrtHalf)) * 0.5; }

Value log_normal_distribution(const Call& /*c*/, Value x) {
  const Value t = x * kSqrtHalf;
  return select(x < -1, log(ops::scaled_erfc(-t) / 2) - t * t, ops::log1p(-elementwise(kErfc, {t}) / 2));
}

Value multivariate_log_gamma(const Call& c, Value x) {
  const int64_t p = c.integer("p");
  require(p >= 1, "p is below 1");
  const Value halves = cast(iota(c.builder(), p), x.dtype()) / 2;
  const Value terms = elementwise(kLgamma, {ops::unsqueeze(x, x.rank()) - halves});
  const auto order = static_cast<double>(p);
  return result_of(c, "sum.dim_IntList", terms, -1) + order * (order - 1) * std::log(std::numbers::pi) / 4;
}

Value x_log_1p(const Call& c) {
  const DType dtype = float_dtype(c, {0, 1});
  const Value x = ops::widen(c.operand(0, dtype));
  const Value y = ops::widen(c.operand(1, dtype));
  return cast(select(equal(x, 0) & ~ops::is_nan(y), 0, x * ops::log1p(y)), dtype);
}

Value log_add_exp2(const Call& c) {
  const DType dtype = common_dtype(c, {0, 1});
  require(is_float(dtype), "it takes floats");
  const Value a = ops::widen(c.operand(0, dtype));
  const Value b = ops::widen(c.operand(1, dtype));
  const Value sum = maximum(a, b) + ops::log1p(elementwise(kExp2, {-abs(a - b)})) * std::numbers::log2e;
  return cast(select(ops::is_inf(a) & equal(a, b), a, sum), dtype);
}

Value heaviside(const Call& c) {
  const DType dtype = c.tensor(0).dtype();
  require(dtype == c.tensor(1).dtype(), "its operands have two dtypes");
  const Value x = c.operand(0, dtype);
  return select(equal(x, 0), c.operand(1, dtype), cast(dtype == DType::kBool ? x : x > 0, dtype));
}

Value float_power(const Call& c) {
  if (c.is<Value>(0) && !c.is<Value>(1))
    return result_of(c, "pow.Tensor_Scalar", c.operand(0, DType::kF64), c.argument(1));
  return ops::power(c.operand(0, DType::kF64), c.operand(1, DType::kF64));
}

Value is_close(const Call& c) {
  require(c.tensor(0).dtype() == c.tensor(1).dtype(), "its operands have two dtypes");
  Value a = c.operand(0, c.tensor(0).dtype());
  Value b = c.operand(1, c.tensor(0).dtype());
  Value same = equal(a, b);
  if (c.flag("equal_nan")) same = same | (ops::is_nan(a) & ops::is_nan(b));
  if (c.equals("rtol", 0) && c.equals("atol", 0)) return same;
  if (!is_float(a.dtype())) {
    a = cast(a, DType::kF32);
    b = cast(b, DType::kF32);
  }
  const Value relative = abs(result_of(c, "mul.Scalar", b, c.argument("rtol")));
  const Value error = abs(a - b);
  return same | (result_of(c, "isfinite", error) & (error <= result_of(c, "add.Scalar", relative, c.argument("atol"))));
}

constexpr Entry kEntries[] = {
    {"logit, special_logit", "self, eps=None", of_floats<logit>},
    {"sinc, special_sinc", "self", of_floats<sinc>},
    {"special_entr", "self", of_floats<entropy>},
    {"special_ndtr", "self", of_floats<normal_distribution>},
    {"special_log_ndtr", "self", of_floats<log_normal_distribution>},
    {"mvlgamma, special_multigammaln", "self, p", of_floats<multivariate_log_gamma>},
    {"special_xlog1py, special_xlog1py.self_scalar, special_xlog1py.other_scalar", "self, other", x_log_1p},
    {"logaddexp2", "self, other", log_add_exp2},
    {"heaviside", "self, values", heaviside},
    {"float_power.Tensor_Tensor, float_power.Tensor_Scalar, float_power.Scalar", "self, exponent", float_power},
    {"isclose", "self, other, rtol=1e-05, atol=1e-08, equal_nan=False", is_close},
    {"isreal", "self",
     [](const Call& c) { return broadcast_to(constant(c.builder(), DType::kBool, 1), c.tensor(0).shape()); }},
};

}  // namespace

std::span<const Entry> formula_entries() { return kEntries; }

}  // namespace fusee::aten
