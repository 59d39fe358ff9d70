// Pooling and resampling.
#include "ops/pooling.h"

#include <algorithm>
#include <array>

#include "import/aten/promotion.h"
#include "import/aten/table.h"
#include "ops/resize.h"
#include "support/error.h"

namespace fusee::aten {
namespace {

using enum ops::Sampling;

/// The first of the last `count` axes of `self`, which has channels and perhaps a batch axis before them.
int first_spatial_axis(const Call& c, int count) {
  const int first = c.tensor(0).rank() - count;
  require(first == 1 || first == 2, "rank {} does not fit {} spatial axes", c.tensor(0).rank(), count);
  return first;
}

ops::Pooling pooling(const Call& c, int count) {
  const int first = first_spatial_axis(c, count);
  const std::vector<int64_t> sizes = c.integers("kernel_size", count);
  const std::vector<int64_t> strides = c.sizes("stride").empty() ? sizes : c.integers("stride", count);
  const std::vector<int64_t> padding = c.integers("padding", count);
  ops::Pooling result;
  for (int i = 0; i < count; ++i) {
    require(padding[i] <= sizes[i] / 2, "the padding is more than half of the window");
    const int64_t dilation = c.has("dilation") ? c.integers("dilation", count)[i] : 1;
    const op::WindowAxis axis{sizes[i], strides[i], dilation, padding[i], padding[i]};
    const Dim positions = ops::pool_positions(c.tensor(0).size(first + i), axis, c.flag("ceil_mode"));
    require(!provably_le(positions, 0), "the window is larger than the input");
    result.window.push_back(axis);
    result.positions.push_back(c.result_size(first + i, positions));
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

/// Resizes each spatial axis, the last first. The arguments from `first_factor` on are the axes' scale factors.
Value resize(const Call& c, Value x, Value (*function)(Value, const ops::Resize&), ops::Sampling sampling,
             int first_factor) {
  const Shape sizes = output_size(c);
  const int count = static_cast<int>(sizes.size());
  for (int i = count; i-- > 0;) {
    const bool scaled = c.has(first_factor + i) && c.number(first_factor + i) > 0;
    x = function(x, {x.rank() - count + i, sizes[i], sampling,
                     scaled ? std::optional(c.number(first_factor + i)) : std::nullopt});
  }
  return x;
}

/// Some of eager's 2-d and 3-d kernels ignore the factor of an axis that keeps or doubles its size, and some do not.
Value resize_nearest(Value x, const ops::Resize& resize) {
  for (const int ratio : {1, 2}) {
    const bool ambiguous = x.rank() > 3 && resize.size == x.size(resize.axis) * ratio;
    require(!ambiguous || resize.factor.value_or(ratio) == ratio, "a scale factor disagrees with the sizes");
  }
  return ops::resize_nearest(x, resize);
}

/// Along an axis that keeps its size, eager still adds each element with a weight of 0, which turns infinity into NaN.
Value resize_linear(Value x, const ops::Resize& resize) {
  return resize.size == x.size(resize.axis) ? x + x * 0 : ops::resize_linear(x, resize);
}

template <ops::Sampling kSampling>
Value nearest(const Call& c) {
  const Value x = c.tensor(0);
  require(is_float(x.dtype()) || x.dtype() == DType::kU8, "it does not take {}", to_string(x.dtype()));
  return resize(c, x, resize_nearest, kSampling, 2);
}

template <Value (*kFunction)(Value, const ops::Resize&)>
Value interpolate(const Call& c) {
  const ops::Sampling sampling = c.flag("align_corners") ? kCorners : kCentres;
  return cast(resize(c, float_tensor(c, 0), kFunction, sampling, 3), c.tensor(0).dtype());
}

/// For the overloads that take either the sizes or the factors.
Value by_sizes_or_factors(const Call& c, std::string_view op) {
  Argument::List arguments{c.argument(0), c.argument("output_size")};
  if (c.has("align_corners")) arguments.push_back(c.argument("align_corners"));
  if (!c.has("output_size")) {
    const Value x = c.tensor(0);
    const std::vector<double> factors = c.numbers("scale_factors");
    require(std::ssize(factors) + 2 == x.rank(), "{} factors do not fit rank {}", factors.size(), x.rank());
    Shape sizes;
    for (const double factor : factors) {
      const int axis = static_cast<int>(sizes.size()) + 2;
      const double traced = static_cast<double>(x.size(axis).evaluate(hints_of(c.builder().symbols()))) * factor;
      require(traced >= 0 && traced < 0x1p62, "a factor is {}", factor);
      require(x.size(axis).is_constant() || c.result(), "the size of the result is not known");
      sizes.push_back(x.size(axis).is_constant() ? static_cast<int64_t>(traced) : c.result()->shape.at(axis));
      arguments.emplace_back().value = factor;
    }
    arguments[1] = list_of(sizes);
  }
  return forward(c, op, arguments)[0];
}

int spatial_rank(const Call& c) { return std::clamp(c.tensor(0).rank() - 2, 1, 3); }

Value nearest_by_either(const Call& c) {
  return by_sizes_or_factors(c, fmt::format("upsample_nearest{}d", spatial_rank(c)));
}

Value nearest_exact_by_either(const Call& c) {
  return by_sizes_or_factors(c, fmt::format("_upsample_nearest_exact{}d", spatial_rank(c)));
}

Value linear_by_either(const Call& c) {
  constexpr std::array kOps{"upsample_linear1d", "upsample_bilinear2d", "upsample_trilinear3d"};
  return by_sizes_or_factors(c, kOps[spatial_rank(c) - 1]);
}

constexpr std::string_view kMaxPool = "self, kernel_size, stride=[], padding=0, dilation=1, ceil_mode=False";
constexpr std::string_view kAveragePool =
    "self, kernel_size, stride=[], padding=0, ceil_mode=False, count_include_pad=True, divisor_override=None";
constexpr std::string_view kNearest1d = "self, output_size, scales=None";
constexpr std::string_view kNearest2d = "self, output_size, scales_h=None, scales_w=None";
constexpr std::string_view kNearest3d = "self, output_size, scales_d=None, scales_h=None, scales_w=None";

constexpr Entry kEntries[] = {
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

    {"upsample_nearest1d", kNearest1d, nearest<kStarts>},
    {"upsample_nearest2d", kNearest2d, nearest<kStarts>},
    {"upsample_nearest3d", kNearest3d, nearest<kStarts>},
    {"_upsample_nearest_exact1d", kNearest1d, nearest<kCentres>},
    {"_upsample_nearest_exact2d", kNearest2d, nearest<kCentres>},
    {"_upsample_nearest_exact3d", kNearest3d, nearest<kCentres>},
    {"upsample_linear1d", "self, output_size, align_corners, scales=None", interpolate<resize_linear>},
    {"upsample_bilinear2d", "self, output_size, align_corners, scales_h=None, scales_w=None",
     interpolate<resize_linear>},
    {"upsample_trilinear3d", "self, output_size, align_corners, scales_d=None, scales_h=None, scales_w=None",
     interpolate<resize_linear>},
    {"upsample_bicubic2d", "self, output_size, align_corners, scales_h=None, scales_w=None",
     interpolate<ops::resize_cubic>},

    {"upsample_nearest1d.vec, upsample_nearest2d.vec, upsample_nearest3d.vec", "input, output_size, scale_factors",
     nearest_by_either},
    {"_upsample_nearest_exact1d.vec, _upsample_nearest_exact2d.vec, _upsample_nearest_exact3d.vec",
     "input, output_size, scale_factors", nearest_exact_by_either},
    {"upsample_linear1d.vec, upsample_bilinear2d.vec, upsample_trilinear3d.vec",
     "input, output_size, align_corners, scale_factors", linear_by_either},
    {"upsample_bicubic2d.vec", "input, output_size, align_corners, scale_factors",
     [](const Call& c) { return by_sizes_or_factors(c, "upsample_bicubic2d"); }},
};

}  // namespace

std::span<const Entry> pooling_entries() { return kEntries; }

}  // namespace fusee::aten
