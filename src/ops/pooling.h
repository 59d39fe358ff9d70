// Pooling, as reductions over sliding windows. It acts on the last axes of x, one for each axis of the window.
#pragma once

#include <vector>

#include "graph/value.h"

namespace fusee::ops {

struct Pooling {
  std::vector<op::WindowAxis> window;
  Shape positions;  ///< How many windows lie along each axis. The last may reach past the padding.
};

/// How many windows fit along an axis of `size`. With `ceil`, one more may hang over, if it starts within the input.
Dim pool_positions(const Dim& size, const op::WindowAxis& axis, bool ceil);

/// [leading..., positions..., window...], with `fill` wherever a window leaves x.
Value windows(Value x, const Pooling& pooling, Scalar fill);
// Its two halves.
Value padded_for_windows(Value x, const Pooling& pooling, Scalar fill);
Value windows_in_padded(Value padded, const Pooling& pooling);

struct Maxima {
  Value values;
  Value indices;  ///< Row-major, within the pooled axes: of a window's last NaN, or else of its first maximum.
};

Maxima max_pool(Value x, const Pooling& pooling);
Value sum_pool(Value x, const Pooling& pooling);
/// With `count_padding`, the divisor includes padding, though not what lies past it.
Value average_pool(Value x, const Pooling& pooling, bool count_padding);

// Along an axis, window i of m covers the elements from floor(i n / m) up to ceil((i + 1) n / m).
Maxima adaptive_max_pool(Value x, const Shape& sizes);
Value adaptive_average_pool(Value x, const Shape& sizes);

// The gradients for an x of this shape. Each element sums over the windows that cover it, so no window is stored. The
// first two take no dilation.
Value sum_pool_gradient(Value gradient, const Shape& shape, const Pooling& pooling);
Value average_pool_gradient(Value gradient, const Shape& shape, const Pooling& pooling, bool count_padding);
Value adaptive_average_pool_gradient(Value gradient, const Shape& shape);

}  // namespace fusee::ops
