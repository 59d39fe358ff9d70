// Softmax, and layer, group and batch normalisation.
#pragma once

#include "ops/views.h"

namespace fusee::ops {

Value softmax(Value x, int axis);
/// Gives zeros, not NaN, for a row that is all -infinity.
Value safe_softmax(Value x, int axis);
Value log_softmax(Value x, int axis);

/// A scale and a shift, of which either may be empty.
struct Affine {
  Value weight;
  Value bias;
};

/// The statistics keep the axes that they were taken over, with size 1.
struct Normalized {
  Value result;
  Value mean;
  Value variance;
  Value inverse_deviation;
};

/// Normalises over the axes from `first_axis` on. The weight and bias have the shape of those axes.
Normalized layer_norm(Value x, int first_axis, const Affine& affine, double epsilon);

/// The gradient for x of `standard`, which is (x - mean) * inverse_deviation with x's own statistics over `axes`.
Value standardize_gradient(Value gradient, Value standard, Value inverse_deviation, const Axes& axes);

// These take x[N, C, ...] and vectors of C elements.

/// The statistics are [N, groups, 1, ...].
Normalized group_norm(Value x, const Dim& groups, const Affine& affine, double epsilon);
/// With the batch's own statistics.
Normalized batch_norm(Value x, const Affine& affine, double epsilon);
/// With given statistics: one multiply and one add for each element, which can fold into a convolution.
Value batch_norm(Value x, Value mean, Value variance, const Affine& affine, double epsilon);

}  // namespace fusee::ops
