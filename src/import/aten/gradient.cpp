// The gradients of activations, and of the ops that only move elements.
#include <limits>

#include "import/aten/promotion.h"
#include "import/aten/sizes.h"
#include "import/aten/table.h"
#include "ops/math.h"
#include "ops/pull_back.h"
#include "support/error.h"

namespace fusee::aten {
namespace {

/// Applies kFunction to the incoming gradient and to argument kInput.
template <Value (*kFunction)(const Call&, Value, Value), int kInput = 1>
Value pointwise(const Call& c) {
  const DType dtype = common_dtype(c, {0, kInput});
  require(is_float(dtype), "it takes floats");
  return cast(kFunction(c, ops::widen(c.operand(0, dtype)), ops::widen(c.operand(kInput, dtype))), dtype);
}

Value elu(const Call& c, Value g, Value x) {
  const double inner = c.number("input_scale");
  const double floor = c.number("alpha") * c.number("scale");
  const Value negative = c.flag("is_result") ? g * inner * (x + floor) : g * inner * floor * exp(x * inner);
  return select(x > 0, g * c.number("scale"), negative);
}

Value hard_swish(const Call&, Value g, Value x) { return select(x <= -3, 0, select(x >= 3, g, g * (x / 3 + 0.5))); }

Value hard_tanh(const Call& c, Value g, Value x) {
  return select((x > c.number("min_val")) & (x < c.number("max_val")), g, 0);
}

Value shrink(const Call& c, Value g, Value x) {
  return select(abs(x) > ops::widen(c.operand("lambd", c.tensor(1).dtype())), g, 0);
}

Value logit(const Call& c, Value g, Value x) {
  const bool clamps = c.has("eps") && c.number("eps") >= 0;
  const Value low = constant_like(x, clamps ? c.number("eps") : 0);
  return select((x >= low) & (x <= 1 - low), g / (x * (1 - x)), clamps ? 0 : std::numeric_limits<double>::quiet_NaN());
}

Value zeros(const Call& c, const Shape& shape) {
  return broadcast_to(constant(c.builder(), c.tensor(0).dtype(), 0), shape);
}

/// The gradient of a linear op, which needs only the shape of `self`. `end` is as for gradient_of().
Value linear_gradient(const Call& c, std::string_view op, int end) {
  return gradient_of(c, op, zeros(c, c.tensor("self").shape()), 2, end);
}

constexpr Entry kEntries[] = {
    {"elu_backward", "grad_output, alpha, scale, input_scale, is_result, self_or_result", pointwise<elu, 5>},
    {"hardswish_backward", "grad_output, self", pointwise<hard_swish>},
    {"hardtanh_backward", "grad_output, self, min_val, max_val", pointwise<hard_tanh>},
    {"hardshrink_backward", "grad_out, self, lambd", pointwise<shrink>},
    {"softshrink_backward", "grad_output, self, lambd", pointwise<shrink>},
    {"logit_backward", "grad_output, self, eps=None", pointwise<logit>},

    {"replication_pad1d_backward, replication_pad2d_backward, replication_pad3d_backward", "grad_output, self, padding",
     [](const Call& c) { return linear_gradient(c, "replication_pad1d", 3); }},
};

}  // namespace

Value gradient_of(const Call& caller, std::string_view op, Value x, int first, int end) {
  const Value result = ops::pull_back(ops::widen(x), float_tensor(caller, 0), [&](Value given) {
    Argument::List arguments{{given}};
    for (int i = first; i < end; ++i) arguments.push_back(caller.argument(i));
    return call(caller, op, arguments)[0];
  });
  return cast(result, x.dtype());
}

std::span<const Entry> gradient_entries() { return kEntries; }

}  // namespace fusee::aten
