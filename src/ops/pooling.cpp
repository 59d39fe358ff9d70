#include "ops/pooling.h"

#include <limits>
#include <optional>

#include "graph/infer.h"
#include "ops/indexing.h"
#include "ops/math.h"
#include "ops/reductions.h"
#include "ops/views.h"
#include "shape/integer.h"
#include "support/error.h"

namespace fusee::ops {
namespace {

constexpr int64_t kNoIndex = std::numeric_limits<int64_t>::max();

int first_pooled_axis(Value x, size_t pooled) {
  require(x.rank() >= pooled, "a tensor of rank {} cannot be pooled over {} axes", x.rank(), pooled);
  return x.rank() - static_cast<int>(pooled);
}

Value reduce_windows(ReduceKind kind, Value windows, size_t pooled) {
  const Axes axes = axis_range(first_pooled_axis(windows, pooled), windows.rank());
  return squeeze(reduce(kind, windows, axes), axes);
}

/// The row-major index of each element in the plane, which is x's last `pooled` axes.
Value plane_indices(Value x, size_t pooled) {
  const Shape plane(x.shape().begin() + first_pooled_axis(x, pooled), x.shape().end());
  return reshape(iota(x.builder(), numel(plane)), plane);
}

/// `indices` holds the plane index of each element of the windows, and broadcasts against them.
Maxima window_maxima(Value windows, Value indices, size_t pooled) {
  const Axes axes = axis_range(first_pooled_axis(windows, pooled), windows.rank());
  const Value peak = amax(windows, axes);
  const Value first_peak = amin(select(equal(windows, peak), indices, kNoIndex), axes);
  const Value last_nan = amax(select(is_nan(windows), indices, -1), axes);
  return {squeeze(peak, axes), squeeze(select(is_nan(peak), last_nan, first_peak), axes)};
}

/// How many elements the windows along axis `i` average over.
Value window_lengths(Value x, const Pooling& pooling, int i, bool count_padding) {
  Builder& builder = x.builder();
  const op::WindowAxis& axis = pooling.window[i];
  const int pooled = static_cast<int>(pooling.window.size());
  const Dim& size = x.size(i - pooled);
  const Dim low = count_padding ? -axis.before : 0;
  const Dim beyond = count_padding ? axis.after : 0;
  const Value start = iota(builder, pooling.positions[i], -axis.before, axis.stride);
  const Value end = minimum(start + axis.size, size_value(builder, size + beyond));
  return along(end - maximum(start, size_value(builder, low)), i, pooled);
}

/// How many elements each window averages over.
Value divisors(Value x, const Pooling& pooling, bool count_padding) {
  const int pooled = static_cast<int>(pooling.window.size());
  Dim elements = 1;
  bool all_whole = true;  // Whether each window averages over all of its `elements`.
  Value counts = size_value(x.builder(), 1);
  for (int i = 0; i < pooled; ++i) {
    const op::WindowAxis& axis = pooling.window[i];
    elements *= axis.size;
    all_whole &= pooling.positions[i] == window_positions(x.size(i - pooled), axis) &&
                 (count_padding || (axis.before == 0 && axis.after == 0));
    counts = counts * window_lengths(x, pooling, i, count_padding);
  }
  return all_whole ? size_as(x.builder(), elements, x.dtype()) : cast(counts, x.dtype());
}

/// Adds each element along `axis` to all the places of its window, among `size`. Place j * stride + r gets the elements
/// j - t for which t * stride + r is a tap.
Value spread_over_windows(Value x, int axis, const op::WindowAxis& window, const Dim& size) {
  Builder& builder = x.builder();
  const int64_t runs = ceil_quotient(window.size, window.stride);
  const Dim strides = x.size(axis) + runs - 1;
  const Value padded = pad_with_zeros(x, axis, runs - 1, runs - 1);
  op::View covering{padded.shape(), dense_strides(padded.shape())};
  const Dim step = covering.strides[axis];
  covering.offset = step * (runs - 1);
  covering.shape[axis] = strides;
  covering.shape.insert(covering.shape.begin() + axis + 1, {window.stride, runs});
  covering.strides.insert(covering.strides.begin() + axis + 1, {0, -step});
  Value terms = view(padded, covering);
  if (window.size % window.stride != 0) {
    const Value tap = along(iota(builder, window.stride), axis + 1, terms.rank()) +
                      along(iota(builder, runs, 0, window.stride), axis + 2, terms.rank());
    terms = select(tap < window.size, terms, 0);
  }
  const Value spread = merge_axes(squeeze(sum(terms, {axis + 2}), {axis + 2}), axis);
  return pad_with_zeros(spread, axis, -window.before, size + window.before - spread.size(axis));
}

/// The same for the windows of adaptive pooling, with each element divided by its window's length. Place p is in the
/// windows from floor(p m / n) up to ceil((p + 1) m / n).
Value spread_over_adaptive_windows(Value x, int axis, const Dim& size) {
  Builder& builder = x.builder();
  const Dim& windows = x.size(axis);
  const Value start = iota(builder, windows, 0, size) / size_value(builder, windows);
  const Value last = iota(builder, windows, size - 1, size) / size_value(builder, windows);
  const Value shares = x / along(cast(last - start + 1, x.dtype()), axis, x.rank());
  const Value first_window = along(iota(builder, size, 0, windows) / size_value(builder, size), 0, 2);
  const Value last_window = along(iota(builder, size, windows - 1, windows) / size_value(builder, size), 0, 2);
  const Value window = first_window + iota(builder, ceil_div(windows, size) + 1);
  Value covers = window <= last_window;
  for (int later = axis + 1; later < x.rank(); ++later) covers = unsqueeze(covers, covers.rank());
  const Value terms = take(shares, {axis}, std::array{minimum(window, last_window)}, axis, false);
  return squeeze(sum(select(covers, terms, 0), {axis + 1}), {axis + 1});
}

/// Adaptive pooling as ordinary pooling, if each pooled axis is a constant multiple of its size in the result.
std::optional<Pooling> even_pooling(Value x, const Shape& sizes) {
  Pooling pooling{{}, sizes};
  const int first = first_pooled_axis(x, sizes.size());
  for (int i = 0; i < std::ssize(sizes); ++i) {
    const std::optional<Dim> length = exact_div(x.size(first + i), sizes[i]);
    if (!length || !length->is_constant() || *length == 0) return std::nullopt;
    pooling.window.push_back({.size = length->constant(), .stride = length->constant()});
  }
  return pooling;
}

/// Adaptive windows, each filled up to a common length by repeating its last element.
class UnevenWindows {
 public:
  UnevenWindows(Value x, const Shape& sizes) : inside_(constant(x.builder(), DType::kBool, 1)) {
    Builder& builder = x.builder();
    const int pooled = static_cast<int>(sizes.size());
    for (int i = 0; i < pooled; ++i) {
      const Dim& size = x.size(i - pooled);
      const Value parts = size_value(builder, sizes[i]);
      const Value start = along(iota(builder, sizes[i], 0, size) / parts, i, 2 * pooled);
      const Value last = along(iota(builder, sizes[i], size - 1, size) / parts, i, 2 * pooled);
      const Value index = start + along(iota(builder, ceil_div(size, sizes[i]) + 1), pooled + i, 2 * pooled);
      indices_.push_back(minimum(index, last));
      inside_ = inside_ & (index <= last);
    }
  }

  /// [leading..., positions..., window...].
  Value of(Value x) const {
    const int first = first_pooled_axis(x, indices_.size());
    return take(x, axis_range(first, x.rank()), indices_, first, false);
  }
  /// False for the repeated elements.
  Value inside() const { return inside_; }

 private:
  std::vector<Value> indices_;
  Value inside_;
};

}  // namespace

Dim pool_positions(const Dim& size, const op::WindowAxis& axis, bool ceil) {
  require(axis.size >= 1 && axis.stride >= 1 && axis.dilation >= 1, "sizes, strides and dilations must be positive");
  if (!ceil) return window_positions(size, axis);
  return min(window_positions(size + axis.stride - 1, axis), ceil_div(size + axis.before, axis.stride));
}

Value windows(Value x, const Pooling& pooling, Scalar fill) {
  return windows_in_padded(padded_for_windows(x, pooling, fill), pooling);
}

Value padded_for_windows(Value x, const Pooling& pooling, Scalar fill) {
  const int first = first_pooled_axis(x, pooling.window.size());
  std::vector<Dim> before(x.rank());
  std::vector<Dim> after(x.rank());
  for (int i = 0; i < std::ssize(pooling.window); ++i) {
    const op::WindowAxis& axis = pooling.window[i];
    const Dim& size = x.size(first + i);
    before[first + i] = axis.before;
    // With `ceil`, the last window can reach past the padding, by less than a stride.
    const bool within_padding = pooling.positions[i] == window_positions(size, axis);
    after[first + i] = within_padding ? axis.after : axis.after + axis.stride - 1;
  }
  return pad(x, before, after, constant(x.builder(), x.dtype(), fill));
}

Value windows_in_padded(Value padded, const Pooling& pooling) {
  const int first = first_pooled_axis(padded, pooling.window.size());
  op::View result{padded.shape(), dense_strides(padded.shape())};
  for (int i = 0; i < std::ssize(pooling.window); ++i) {
    const op::WindowAxis& axis = pooling.window[i];
    result.shape[first + i] = pooling.positions[i];
    result.shape.emplace_back(axis.size);
    result.strides.push_back(result.strides[first + i] * axis.dilation);
    result.strides[first + i] *= axis.stride;
  }
  return view(padded, result);
}

Maxima max_pool(Value x, const Pooling& pooling) {
  const size_t pooled = pooling.window.size();
  return window_maxima(windows(x, pooling, identity(ReduceKind::kMax, x.dtype())),
                       windows(plane_indices(x, pooled), pooling, kNoIndex), pooled);
}

Value sum_pool(Value x, const Pooling& pooling) {
  return reduce_windows(ReduceKind::kSum, windows(x, pooling, 0), pooling.window.size());
}

Value average_pool(Value x, const Pooling& pooling, bool count_padding) {
  return sum_pool(x, pooling) / divisors(x, pooling, count_padding);
}

Maxima adaptive_max_pool(Value x, const Shape& sizes) {
  if (const std::optional<Pooling> even = even_pooling(x, sizes)) return max_pool(x, *even);
  const UnevenWindows uneven(x, sizes);
  return window_maxima(uneven.of(x), uneven.of(plane_indices(x, sizes.size())), sizes.size());
}

Value adaptive_average_pool(Value x, const Shape& sizes) {
  if (numel(sizes) == 1) return mean(x, axis_range(first_pooled_axis(x, sizes.size()), x.rank()));
  if (const std::optional<Pooling> even = even_pooling(x, sizes)) return average_pool(x, *even, true);
  const UnevenWindows uneven(x, sizes);
  return reduce_windows(ReduceKind::kSum, select(uneven.inside(), uneven.of(x), 0), sizes.size()) /
         reduce_windows(ReduceKind::kSum, cast(uneven.inside(), x.dtype()), sizes.size());
}

Value sum_pool_gradient(Value gradient, const Shape& shape, const Pooling& pooling) {
  const int first = first_pooled_axis(gradient, pooling.window.size());
  for (int axis = gradient.rank(); axis-- > first;)
    gradient = spread_over_windows(gradient, axis, pooling.window[axis - first], shape[axis]);
  return gradient;
}

Value average_pool_gradient(Value gradient, const Shape& shape, const Pooling& pooling, bool count_padding) {
  const Value like_x = broadcast_to(constant(gradient.builder(), gradient.dtype(), 0), shape);
  return sum_pool_gradient(gradient / divisors(like_x, pooling, count_padding), shape, pooling);
}

Value adaptive_average_pool_gradient(Value gradient, const Shape& shape) {
  for (int axis = gradient.rank(); axis-- > 0;) {
    if (gradient.size(axis) == shape[axis]) continue;
    Shape wider = gradient.shape();
    wider[axis] = shape[axis];
    gradient = gradient.size(axis) == 1
                   ? broadcast_to(gradient / size_as(gradient.builder(), shape[axis], gradient.dtype()), wider)
                   : spread_over_adaptive_windows(gradient, axis, shape[axis]);
  }
  return gradient;
}

}  // namespace fusee::ops
