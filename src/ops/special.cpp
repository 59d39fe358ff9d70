#include "ops/special.h"

#include <array>
#include <cmath>
#include <functional>
#include <limits>
#include <numbers>

#include "ops/math.h"
#include "ops/reductions.h"
#include "ops/views.h"
#include "support/error.h"

namespace fusee::ops {
namespace {

using std::numbers::inv_sqrtpi;
using std::numbers::pi;

constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr double kNan = std::numeric_limits<double>::quiet_NaN();
/// The Bernoulli numbers B2, B4 and so on.
constexpr std::array kBernoulli{1. / 6, -1. / 30, 1. / 42, -1. / 30, 5. / 66, -691. / 2730, 7. / 6, -3617. / 510};
/// How many terms are summed one by one. After those, a series in the Bernoulli numbers is exact to rounding.
constexpr int kShift = 10;

Value wide(Value x) { return cast(x, DType::kF64); }
Value erfc(Value x) { return elementwise(ScalarOp::kErfc, {x}); }
Value copy_sign(Value magnitude, Value sign) { return elementwise(ScalarOp::kCopySign, magnitude, sign); }
Value is_whole(Value x) { return equal(x, floor(x)); }

/// 1 + r(1) x (1 + r(2) x (1 + ...)), where r(k) is the ratio of the coefficients k and k - 1.
Value series(Value x, int terms, const std::function<double(double)>& ratio) {
  Value sum = constant_like(x, 1);
  for (int k = terms; k > 0; --k) sum = 1 + sum * (x * ratio(k));
  return sum;
}

/// The z >= 0 whose erf is y and whose erfc is t. The smaller of the two decides.
Value solve_erf(Value y, Value t) {
  // Winitzki's guess is within 0.4%.
  constexpr double kA = 0.147;
  const Value logarithm = log(t * (1 + y));
  const Value b = 2 / (pi * kA) + logarithm / 2;
  Value z = sqrt(maximum(sqrt(b * b - logarithm / kA) - b, 0));
  // Newton's method, in the tail on log erfc, which is nearly a parabola.
  for (int step = 0; step < 3; ++step) {
    const Value tail = erfc(z);
    const Value excess = select(y < 0.5, erf(z) - y, log(t / tail) * tail);
    const Value root = exp(z * z / 2);  // Its square may overflow.
    z = z - excess * root * root / (2 * inv_sqrtpi);
  }
  return select(equal(t, 0), kInfinity, z);
}

Value digamma(Value x) {
  const Value y = select(x < 0, 1 - x, x);
  const Value far = y + kShift;
  Value sum = constant_like(x, 0);
  for (size_t j = kBernoulli.size(); j > 0; --j) sum = (sum + kBernoulli[j - 1] / (2. * j)) * (1 / (far * far));
  sum = log(far) - 0.5 / far - sum;
  for (int k = kShift; k-- > 0;) sum = sum - 1 / (k == 0 ? y : y + k);
  const Value reflected = sum - pi / elementwise(ScalarOp::kTan, {(x - trunc(x)) * pi});
  return select(x < 0, select(is_whole(x), kNan, reflected), sum);
}

/// The sum of all the powers from `far` on, over the first of them, by the formula of Euler and Maclaurin.
Value tail_factor(Value s, Value far) {
  Value factor = s / far / 2;
  Value sum = far / (s - 1) + 0.5;
  for (size_t j = 1; j <= kBernoulli.size(); ++j) {
    sum = sum + factor * kBernoulli[j - 1];
    const auto ratio = [&](double shift) { return s / far + (1 / far) * shift; };
    factor = factor * ratio(2. * j - 1) * ratio(2. * j) * (1 / ((2. * j + 1) * (2. * j + 2)));
  }
  return sum;
}

/// Zeta for q > 0.
using PositiveZeta = std::function<Value(Value q)>;

/// For a whole s, whose powers are cheap.
PositiveZeta unrolled_zeta(Value s, int64_t exponent) {
  return [=](Value q) {
    const auto power = [&](int k) { return integer_power(1 / (q + k), exponent); };
    Value sum = select(equal(power(kShift), 0), 0, tail_factor(s, q + kShift) * power(kShift));
    for (int k = kShift; k-- > 0;) sum = sum + power(k);
    return sum;
  };
}

/// For any s. It is one loop, since code for each power would not fit in a kernel.
PositiveZeta folded_zeta(Value s) {
  return [=](Value q) {
    const Value k = along(kShift - cast(iota(q.builder(), kShift + 1), q.dtype()), 0, std::max(s.rank(), q.rank()) + 1);
    const Value power = elementwise(ScalarOp::kPow, q + k, -s);
    return squeeze(sum(select(equal(k, kShift) & not_equal(power, 0), tail_factor(s, q + k) * power, power), {0}), {0});
  };
}

/// For q < 0 and a whole s, the negative terms are a difference of two sums of positive ones.
Value zeta(Value s, Value q, const PositiveZeta& positive) {
  // One kernel cannot hold two of the sums. In this order, two buffers serve them all.
  const Value nearest = stored(positive(elementwise(ScalarOp::kCeil, {q}) - q));
  const Value negative = stored(nearest - positive(1 - q));
  const Value rest = positive(select(q < 0, q - floor(q), q));
  const Value both = select(is_whole(s), rest + select(is_whole(s / 2), negative, -negative), kNan);
  const Value vanishes = equal(rest, 0) & (is_inf(s) | is_inf(q));  // PyTorch gives NaN for these limits.
  return select(q <= 0, select(is_whole(q), kInfinity, both), select(vanishes, kNan, rest));
}

}  // namespace

Value erf_inverse(Value x) {
  const Value y = abs(wide(x));
  return cast(copy_sign(solve_erf(y, 1 - y), wide(x)), x.dtype());
}

Value normal_quantile(Value p) {
  const Value centred = 2 * wide(p) - 1;
  const Value z = solve_erf(abs(centred), 2 * minimum(wide(p), 1 - wide(p)));
  return cast(copy_sign(z * std::numbers::sqrt2, centred), p.dtype());
}

Value scaled_erfc(Value x) {
  const Value y = wide(x);
  const Value far = series(1 / (y * y), 8, [](double k) { return 0.5 - k; }) * inv_sqrtpi / y;
  return cast(select(y > 20, far, exp(y * y) * erfc(y)), x.dtype());
}

Value polygamma(Value x, int64_t order) {
  require(order >= 0 && order <= 170, "the order {} is not from 0 to 170", order);
  if (order == 0) return cast(digamma(wide(x)), x.dtype());
  const Value s = constant(x.builder(), DType::kF64, order + 1);
  const PositiveZeta positive = unrolled_zeta(s, order + 1);
  if (order > 1) {
    const double scale = (order % 2 == 1 ? 1 : -1) * std::tgamma(static_cast<double>(order + 1));
    return cast(zeta(s, wide(x), positive) * scale, x.dtype());
  }
  // The sine has x's precision, as in PyTorch, which makes the poles below zero finite.
  const Value sine = wide(elementwise(ScalarOp::kSin, {widen(x) * pi}));
  const Value sum = positive(select(x < 0.5, 1 - wide(x), wide(x)));
  return cast(select(x < 0.5, pi * pi / (sine * sine) - sum, sum), x.dtype());
}

Value hurwitz_zeta(Value s, Value q) {
  const Value sum = zeta(wide(s), wide(q), folded_zeta(wide(s)));
  return cast(select(equal(s, 1), kInfinity, select(s < 1, kNan, sum)), s.dtype());
}

Value bessel_i(Value x, int order, bool scaled) {
  const Value y = abs(wide(x));
  Value near = series(y * y / 4, 34, [&](double k) { return 1 / (k * (k + order)); });
  if (order == 1) near = near * y / 2;
  const Value far =
      series(1 / y, 16, [&](double k) { return ((2 * k - 1) * (2 * k - 1) - 4 * order) / (8 * k); }) / sqrt(2 * pi * y);
  const Value value = scaled ? select(y > 20, far, near * exp(-y)) : select(y > 20, far * exp(y), near);
  return cast(order == 1 ? select(x < 0, -value, value) : value, x.dtype());
}

}  // namespace fusee::ops
