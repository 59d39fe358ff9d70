// Max, average and adaptive pooling, and the gradients of the averages.
#include "ops/pooling.h"

#include "import/aten/promotion.h"
#include "import/aten/sizes.h"
#include "import/aten/table.h"
#include "support/error.h"

namespace fusee::aten {
namespace {

/// The first of the last `count` axes of `self`, which has channels and perhaps a batch axis before them.
int first_spatial_axis(const Call& c, int count) {
  const int first = c.tensor("self").rank() - count;
  require(first == 1 || first == 2, "rank {} does not fit {} spatial axes", c.tensor("self").rank(), count);
  return first;
}

/// `pooled` is the shape of the result, if that is not the call's own.
ops::Pooling pooling(const Call& c, int count, const Shape* pooled = nullptr) {
  const int first = first_spatial_axis(c, count);
  const std::vector<int64_t> sizes = c.integers("kernel_size", count);
  const std::vector<int64_t> strides = c.sizes("stride").empty() ? sizes : c.integers("stride", count);
  const std::vector<int64_t> padding = c.integers("padding", count);
  ops::Pooling result;
  for (int i = 0; i < count; ++i) {
    require(padding[i] <= sizes[i] / 2, "the padding is more than half of the window");
    const int64_t dilation = c.has("dilation") ? c.integers("dilation", count)[i] : 1;
    const op::WindowAxis axis{sizes[i], strides[i], dilation, padding[i], padding[i]};
    const Dim positions = ops::pool_positions(c.tensor("self").size(first + i), axis, c.flag("ceil_mode"));
    require(!provably_le(positions, 0), "the window is larger than the input");
    result.window.push_back(axis);
    if (pooled) require_same_size(c.builder(), (*pooled)[first + i], positions);
    result.positions.push_back(pooled ? (*pooled)[first + i] : c.result_size(first + i, positions));
  }
  return result;
}

template <int kCount>
Values max_pool(const Call& c) {
  require(c.tensor(0).dtype() != DType::kBool, "it does not take bools");
  const ops::Maxima maxima = ops::max_pool(c.tensor(0), pooling(c, kCount));
  return {maxima.values, maxima.indices};
}

template <int kCount>
Value maxima(const Call& c) {
  return max_pool<kCount>(c)[0];
}

template <int kCount>
Value average_pool(const Call& c) {
  const Value x = float_tensor(c, 0);
  require(kCount < 3 || !is_half(c.tensor(0).dtype()), "it does not take half types");
  const ops::Pooling windows = pooling(c, kCount);
  require(!c.has("divisor_override") || !c.equals("divisor_override", 0), "the divisor is 0");
  return cast(c.has("divisor_override") ? ops::sum_pool(x, windows) / c.integer("divisor_override")
                                        : ops::average_pool(x, windows, c.flag("count_include_pad")),
              c.tensor(0).dtype());
}

Shape output_size(const Call& c) {
  Shape sizes = c.sizes("output_size");
  for (int axis = first_spatial_axis(c, static_cast<int>(sizes.size())); axis < c.tensor(0).rank(); ++axis) {
    require(c.tensor(0).size(axis) != 0, "a spatial axis is empty");
  }
  require(numel(sizes) != 0, "the output is empty");
  return sizes;
}

Values adaptive_max_pool(const Call& c) {
  const ops::Maxima maxima = ops::adaptive_max_pool(float_tensor(c, 0), output_size(c));
  return {cast(maxima.values, c.tensor(0).dtype()), maxima.indices};
}

Value adaptive_average_pool(const Call& c) {
  return cast(ops::adaptive_average_pool(float_tensor(c, 0), output_size(c)), c.tensor(0).dtype());
}

/// The given gradient, whose axes before the last `count` are those of `self`.
Value pooled_gradient(const Call& c, int count) {
  const Value given = float_tensor(c, 0);
  Shape shape = c.tensor("self").shape();
  require(given.rank() == std::ssize(shape), "the gradient has rank {}, not {}", given.rank(), shape.size());
  for (int axis = first_spatial_axis(c, count); axis < given.rank(); ++axis) shape[axis] = given.size(axis);
  return conform(given, shape);
}

template <int kCount>
Value average_pool_gradient(const Call& c) {
  const Value given = pooled_gradient(c, kCount);
  const Shape& shape = c.tensor("self").shape();
  const ops::Pooling windows = pooling(c, kCount, &given.shape());
  require(!c.has("divisor_override") || !c.equals("divisor_override", 0), "the divisor is 0");
  return cast(c.has("divisor_override")
                  ? ops::sum_pool_gradient(given / c.integer("divisor_override"), shape, windows)
                  : ops::average_pool_gradient(given, shape, windows, c.flag("count_include_pad")),
              c.tensor(0).dtype());
}

template <int kCount>
Value adaptive_average_pool_gradient(const Call& c) {
  for (int axis = 1; axis < c.tensor(0).rank(); ++axis)
    require(c.tensor(0).size(axis) != 0, "the gradient is empty along axis {}", axis);
  return cast(ops::adaptive_average_pool_gradient(pooled_gradient(c, kCount), c.tensor("self").shape()),
              c.tensor(0).dtype());
}

constexpr std::string_view kAveragePoolGradient =
    "grad_output, self, kernel_size, stride, padding, ceil_mode, count_include_pad, divisor_override";
constexpr std::string_view kMaxPool = "self, kernel_size, stride=[], padding=0, dilation=1, ceil_mode=False";
constexpr std::string_view kAveragePool =
    "self, kernel_size, stride=[], padding=0, ceil_mode=False, count_include_pad=True, divisor_override=None";

constexpr Entry kEntries[] = {
    {"max_pool1d_with_indices", kMaxPool, max_pool<1>},
    {"max_pool2d_with_indices", kMaxPool, max_pool<2>},
    {"max_pool3d_with_indices", kMaxPool, max_pool<3>},
    {"max_pool1d", kMaxPool, maxima<1>},
    {"max_pool2d", kMaxPool, maxima<2>},
    {"max_pool3d", kMaxPool, maxima<3>},
    {"avg_pool1d", "self, kernel_size, stride=[], padding=0, ceil_mode=False, count_include_pad=True", average_pool<1>},
    {"avg_pool2d", kAveragePool, average_pool<2>},
    {"avg_pool3d", kAveragePool, average_pool<3>},
    {"adaptive_max_pool1d, adaptive_max_pool2d, adaptive_max_pool3d", "self, output_size", adaptive_max_pool},
    {"_adaptive_avg_pool2d, _adaptive_avg_pool3d, adaptive_avg_pool1d, adaptive_avg_pool2d, adaptive_avg_pool3d",
     "self, output_size", adaptive_average_pool},
    {"avg_pool2d_backward", kAveragePoolGradient, average_pool_gradient<2>},
    {"avg_pool3d_backward", kAveragePoolGradient, average_pool_gradient<3>},
    {"_adaptive_avg_pool2d_backward", "grad_output, self", adaptive_average_pool_gradient<2>},
    {"_adaptive_avg_pool3d_backward", "grad_output, self", adaptive_average_pool_gradient<3>},
};

}  // namespace

std::span<const Entry> pooling_entries() { return kEntries; }

}  // namespace fusee::aten
