// Special functions, and other pointwise ops that take many steps.
#include "ops/special.h"

#include <cmath>
#include <numbers>

#include "import/aten/promotion.h"
#include "import/aten/table.h"
#include "ops/control.h"
#include "ops/math.h"
#include "ops/reductions.h"
#include "support/error.h"

namespace fusee::aten {
namespace {

/// Integers become floats.
Value real(const Call& c, Key key) { return c.operand(key, float_dtype(c, {key})); }

template <int kOrder, bool kScaled>
Value bessel_i(const Call& c) {
  return ops::bessel_i(real(c, 0), kOrder, kScaled);
}

Value zeta(const Call& c) {
  const DType dtype = float_dtype(c, {0, 1});
  return ops::hurwitz_zeta(c.operand(0, dtype), c.operand(1, dtype));
}

Value spherical_bessel(const Call& c) {
  const Value x = real(c, 0);
  return select(equal(x, 0), 1, select(ops::is_inf(x), 0, elementwise(ScalarOp::kSin, {x}) / x));
}

Value angle(const Call& c) {
  const Value x = real(c, 0);
  return select(ops::is_nan(x), x, select(x < 0, std::numbers::pi, constant_like(x, 0)));
}

Value round_to_decimals(const Call& c) {
  const Value x = float_tensor(c, 0);
  const double decimals = c.number("decimals");
  const double scale = std::pow(10, std::abs(decimals));
  const Value whole = elementwise(ScalarOp::kRound, {decimals < 0 ? x / scale : x * scale});
  return cast(decimals < 0 ? whole * scale : whole / scale, c.tensor(0).dtype());
}

/// Euclid's algorithm, in a loop that runs until every pair of elements has finished.
Value greatest_divisor(Value a, Value b) {
  require(is_integer(a.dtype()), "it takes integers");
  const Shape shape = broadcast_shapes(a.shape(), b.shape());
  const auto any = [](Value x) { return reshape(ops::amax(not_equal(x, 0), ops::axis_range(0, x.rank())), {}); };
  const Values first{broadcast_to(abs(a), shape), broadcast_to(abs(b), shape)};
  return ops::loop(a.builder(), std::nullopt, any(first[0]), first,
                   [&](Value, const Values& pair) {
                     const Value ended = equal(pair[0], 0);
                     const Value rest = elementwise(ScalarOp::kRem, pair[1], select(ended, 1, pair[0]));
                     return ops::Trip{{rest, select(ended, pair[1], pair[0])}, {}, any(rest)};
                   })
      .states[1];
}

Value gcd(const Call& c) {
  const DType dtype = common_dtype(c, {0, 1});
  return greatest_divisor(c.operand(0, dtype), c.operand(1, dtype));
}

Value lcm(const Call& c) {
  const Value divisor = gcd(c);
  return abs(c.operand(0, divisor.dtype()) / select(equal(divisor, 0), 1, divisor) * c.operand(1, divisor.dtype()));
}

constexpr Entry kEntries[] = {
    {"lgamma, special_gammaln", "self", [](const Call& c) { return elementwise(ScalarOp::kLgamma, {real(c, 0)}); }},
    {"digamma, special_digamma, special_psi", "self", [](const Call& c) { return ops::polygamma(real(c, 0), 0); }},
    {"polygamma, special_polygamma", "n, self", [](const Call& c) { return ops::polygamma(real(c, 1), c.integer(0)); }},
    {"special_zeta, special_zeta.other_scalar, special_zeta.self_scalar", "self, other", zeta},
    {"erfinv, special_erfinv", "self", [](const Call& c) { return ops::erf_inverse(real(c, 0)); }},
    {"special_ndtri", "self", [](const Call& c) { return ops::normal_quantile(real(c, 0)); }},
    {"special_erfcx", "self", [](const Call& c) { return ops::scaled_erfc(real(c, 0)); }},
    {"i0, special_modified_bessel_i0, special_i0", "self", bessel_i<0, false>},
    {"special_i1, special_modified_bessel_i1", "self", bessel_i<1, false>},
    {"special_i0e", "self", bessel_i<0, true>},
    {"special_i1e", "self", bessel_i<1, true>},
    {"special_spherical_bessel_j0", "x", spherical_bessel},
    {"angle", "self", angle},
    {"round.decimals", "self, decimals", round_to_decimals},
    {"gcd", "self, other", gcd},
    {"lcm", "self, other", lcm},
};

}  // namespace

std::span<const Entry> special_entries() { return kEntries; }

}  // namespace fusee::aten
