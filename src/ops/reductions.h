// Reductions, and statistics that are built from them. The reduced axes stay, with size 1.
#pragma once

#include "ops/views.h"

namespace fusee::ops {

/// How many elements each result combines, in x's dtype and of rank 0.
Value count(Value x, const Axes& axes);

Value sum(Value x, const Axes& axes);
Value product(Value x, const Axes& axes);
Value amax(Value x, const Axes& axes);
Value amin(Value x, const Axes& axes);
Value mean(Value x, const Axes& axes);
/// Divides by the count less `correction`, or by 0 if that is negative. `centre` is x's mean, or empty.
Value variance(Value x, const Axes& axes, double correction, Value centre = {});
Value vector_norm(Value x, const Axes& axes, double order);
Value log_sum_exp(Value x, const Axes& axes);

/// The first index along `axis` that holds the least (kMin) or greatest (kMax) value. NaN beats every number.
Value arg_extreme(ReduceKind kind, Value x, int axis);

}  // namespace fusee::ops
