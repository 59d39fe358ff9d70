#include "ops/activations.h"

#include <numbers>

#include "ops/math.h"

namespace fusee::ops {
namespace {

Value ramp(Value x) { return minimum(maximum(x + 3, 0), 6); }

}  // namespace

Value relu(Value x) { return maximum(0, x); }
Value leaky_relu(Value x, const Operand& slope) { return select(x > 0, x, x * slope); }

Value elu(Value x, double alpha, double scale, double input_scale) {
  return select(x < 0, elementwise(ScalarOp::kExpm1, {x * input_scale}) * (alpha * scale), x * scale);
}

Value sigmoid(Value x) { return 1 / (1 + exp(-x)); }
Value log_sigmoid(Value x) { return minimum(x, 0) - log1p(exp(-abs(x))); }
Value silu(Value x) { return x / (1 + exp(-x)); }
Value gelu(Value x) { return x * 0.5 * (1 + erf(x * (std::numbers::sqrt2 / 2))); }

Value gelu_tanh(Value x) {
  constexpr double kSqrtTwoOverPi = std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
  return x * 0.5 * (1 + tanh(kSqrtTwoOverPi * (x + 0.044715 * (x * x * x))));
}

Value softplus(Value x, double beta, double threshold) {
  return select(x * beta > threshold, x, log1p(exp(x * beta)) / beta);
}

Value mish(Value x) { return x * tanh(log1p(exp(x))); }
Value hard_sigmoid(Value x) { return ramp(x) / 6; }
Value hard_swish(Value x) { return x * ramp(x) / 6; }
Value hard_shrink(Value x, Value limit) { return select(abs(x) <= limit, 0, x); }
Value soft_shrink(Value x, Value limit) { return select(x > limit, x - limit, select(x < -limit, x + limit, x * 0)); }

}  // namespace fusee::ops
