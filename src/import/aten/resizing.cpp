// The ops behind `interpolate`, and their gradients. Eager's kernels ignore a scale factor at some sizes, and differ in
// how they round a position. Both decide which elements are read, so this file copies those rules, even where the rule
// that applies depends on run-time sizes.
#include <algorithm>
#include <bit>

#include "import/aten/promotion.h"
#include "import/aten/sizes.h"
#include "import/aten/table.h"
#include "ops/indexing.h"
#include "ops/math.h"
#include "ops/pull_back.h"
#include "ops/resize.h"
#include "support/error.h"

namespace fusee::aten {
namespace {

enum class Filter : uint8_t { kNearest, kNearestExact, kLinear, kCubic };
using enum Filter;

bool is_nearest(Filter filter) { return filter == kNearest || filter == kNearestExact; }

constexpr int kFirstSpatialAxis = 2;

/// A condition on sizes: 1 where it holds, else 0. It is a constant if the sizes are.
using Flag = Dim;

Flag at_most(const Dim& a, const Dim& b) { return min(max(b - a + 1, 0), 1); }

/// Whether a equals b. Neither may be 0.
Flag same_size(const Dim& a, const Dim& b) {
  if (const std::optional<Dim> ratio = exact_div(a, b); ratio && ratio->is_constant()) return *ratio == 1 ? 1 : 0;
  return min(at_most(a, b), at_most(b, a));
}

Value choose(const Flag& flag, Value if_set, Value otherwise) {
  if (flag.is_constant()) return flag == 1 ? if_set : otherwise;
  return select(size_value(if_set.builder(), flag) > 0, if_set, otherwise);
}

struct ResizedAxis {
  int axis = 0;
  Dim from;
  Dim to;
  std::optional<double> factor;  ///< The reciprocal of the step, if that is not the ratio of the sizes.

  /// The distance, in input elements, between two neighbours in the output.
  Value step(Builder& builder, DType dtype) const {
    return factor ? constant(builder, dtype, 1 / *factor)
                  : ops::size_as(builder, from, dtype) / ops::size_as(builder, to, dtype);
  }

  /// The factor, if it is a power of two. Only then are the rounded positions sure to be the exact ones.
  std::optional<int64_t> exact_factor() const {
    const std::optional<Dim> ratio = exact_div(to, from);
    if (!ratio || !ratio->is_constant()) return std::nullopt;
    const int64_t whole = ratio->constant();
    const bool agrees = !factor || *factor == static_cast<double>(whole);
    return agrees && std::has_single_bit(static_cast<uint64_t>(whole)) ? std::optional(whole) : std::nullopt;
  }
};

using ResizedAxes = std::vector<ResizedAxis>;

/// For the overloads that take either the sizes or the factors.
Shape scaled_sizes(const Call& c, const Shape& input, const std::vector<double>& factors) {
  require(factors.size() + kFirstSpatialAxis == input.size(), "{} factors do not fit rank {}", factors.size(),
          input.size());
  Shape sizes;
  for (const double factor : factors) {
    const size_t axis = sizes.size() + kFirstSpatialAxis;
    const double traced = static_cast<double>(input[axis].evaluate(hints_of(c.builder().symbols()))) * factor;
    require(traced >= 0 && traced < 0x1p62, "a factor is {}", factor);
    require(input[axis].is_constant() || c.result(), "the size of the result is not known");
    sizes.push_back(input[axis].is_constant() ? static_cast<int64_t>(traced) : c.result()->shape.at(axis));
  }
  return sizes;
}

/// The scale factor of each spatial axis, or 0 for an axis that has none.
std::vector<double> factors_of(const Call& c) {
  if (c.has("scale_factors")) return c.numbers("scale_factors");
  const int first = 2 + (c.has("input_size") ? 1 : 0) + (c.has("align_corners") ? 1 : 0);
  std::vector<double> factors(c.sizes("output_size").size());
  for (int i = 0; i < std::ssize(factors); ++i) factors[i] = c.has(first + i) ? c.number(first + i) : 0;
  return factors;
}

/// The spatial axes from last to first, which is the order in which they are resized.
ResizedAxes axes_of(const Call& c, const Shape& input) {
  require(c.has("output_size") != c.has("scale_factors"), "it takes either sizes or factors");
  const std::vector<double> factors = factors_of(c);
  const Shape sizes = c.has("output_size") ? c.sizes("output_size") : scaled_sizes(c, input, factors);
  require(sizes.size() + kFirstSpatialAxis == input.size(), "rank {} does not fit {} spatial axes", input.size(),
          sizes.size());
  ResizedAxes axes;
  for (int i = static_cast<int>(sizes.size()); i-- > 0;) {
    const int axis = kFirstSpatialAxis + i;
    require(input[axis] != 0 && sizes[i] != 0, "a spatial axis is empty");
    axes.push_back({axis, input[axis], sizes[i], factors[i] > 0 ? std::optional(factors[i]) : std::nullopt});
  }
  return axes;
}

DType position_dtype(Value x) { return x.dtype() == DType::kF64 ? DType::kF64 : DType::kF32; }

/// Whether eager finds nearest neighbours by its kernel for channels-last tensors, or else by its general one.
Flag takes_channels_last_kernel(const Call& c, const ResizedAxes& axes) {
  constexpr int kFewestChannels = 4;
  constexpr int kSmallImage = 128;  // The output's height plus its width.
  const Flag by_layout = c.is_channels_last() ? at_most(kFewestChannels, c.tensor(0).size(1)) : 0;
  return axes.size() == 2 ? max(by_layout, at_most(axes[0].to + axes[1].to, kSmallImage)) : by_layout;
}

/// Eager's channels-last kernel computes in f32. Without `exact`, it ignores the factor of an axis that keeps or
/// doubles its size.
Value positions_in_channels_last_kernel(Builder& builder, const ResizedAxis& resized, bool exact) {
  const Value index = cast(iota(builder, resized.to), DType::kF32);
  Value step = resized.step(builder, DType::kF32);
  if (exact) return (index + 0.5) * step;
  if (resized.factor) {
    step = choose(same_size(resized.to, resized.from), constant_like(step, 1), step);
    step = choose(same_size(resized.to, resized.from * 2), constant_like(step, 0.5), step);
  }
  return index * step;
}

/// Eager's general kernel computes in `dtype`, with a fused multiply-add, and then rounds to f32.
Value positions_in_general_kernel(Builder& builder, const ResizedAxis& resized, bool exact, DType dtype) {
  const Value index = iota(builder, resized.to);
  const Value step = resized.step(builder, dtype);
  if (!exact) return cast(cast(index, dtype) * step, DType::kF32);
  const Value centre = cast((cast(index, DType::kF64) + 0.5) * cast(step, DType::kF64) - 0.5, dtype);
  return cast(centre + 0.5, DType::kF32);
}

Value index_at(Value position, const ResizedAxis& resized) {
  return minimum(cast(position, DType::kI64), size_value(position.builder(), resized.from - 1));
}

/// One gather serves all the axes, unless each only repeats its elements.
Value nearest(Value x, const ResizedAxes& axes, bool exact, const Flag& channels_last_kernel) {
  if (std::ranges::all_of(axes, [](const ResizedAxis& resized) { return resized.exact_factor().has_value(); })) {
    for (const ResizedAxis& resized : axes) x = ops::repeat_each(x, resized.axis, resized.exact_factor().value());
    return x;
  }
  Values indices(axes.size());
  for (const ResizedAxis& resized : axes) {
    const Value position = choose(channels_last_kernel, positions_in_channels_last_kernel(x.builder(), resized, exact),
                                  positions_in_general_kernel(x.builder(), resized, exact, position_dtype(x)));
    const int place = resized.axis - kFirstSpatialAxis;
    indices[place] = ops::along(index_at(position, resized), place, static_cast<int>(axes.size()));
  }
  return ops::take(x, ops::axis_range(kFirstSpatialAxis, x.rank()), indices, kFirstSpatialAxis, false);
}

/// Where each output element samples the input, whose element j lies at j.
Value positions(Value x, const ResizedAxis& resized, bool align_corners) {
  Builder& builder = x.builder();
  const DType dtype = position_dtype(x);
  const Value index = cast(iota(builder, resized.to), dtype);
  if (!align_corners) return (index + 0.5) * resized.step(builder, dtype) - 0.5;
  return index * ResizedAxis{resized.axis, resized.from - 1, max(resized.to - 1, 1)}.step(builder, dtype);
}

/// Eager rounds a position to f32 before it takes the floor.
ops::SamplePoints points_at(Value position, const ResizedAxis& resized) {
  const Value index = index_at(ops::floor(cast(position, DType::kF32)), resized);
  return {index, minimum(maximum(position - cast(index, position.dtype()), 0), 1)};
}

/// Along an axis that keeps its size, eager ignores the factor, and adds each element to itself with a weight of 0.
/// That turns infinity into NaN.
Value linear(Value x, const ResizedAxis& resized, bool align_corners) {
  const Flag keeps_size = same_size(resized.to, resized.from);
  if (keeps_size == 1) return x + x * 0;
  const Value scaled = maximum(positions(x, resized, align_corners), 0);
  const Value position = choose(keeps_size, cast(iota(x.builder(), resized.to), scaled.dtype()), scaled);
  return ops::resize_linear(x, resized.axis, points_at(position, resized), 1 - keeps_size);
}

Value cubic(Value x, const ResizedAxis& resized, bool align_corners) {
  return ops::resize_cubic(x, resized.axis, points_at(positions(x, resized, align_corners), resized));
}

Value resize(const Call& c, Value x, const ResizedAxes& axes, Filter filter, const Flag& channels_last_kernel) {
  if (is_nearest(filter)) return nearest(x, axes, filter == kNearestExact, channels_last_kernel);
  for (const ResizedAxis& resized : axes) x = (filter == kLinear ? linear : cubic)(x, resized, c.flag("align_corners"));
  return x;
}

template <Filter kFilter>
Value interpolate(const Call& c) {
  const Value x = c.tensor(0);
  const bool only_moves = is_nearest(kFilter) && (is_float(x.dtype()) || x.dtype() == DType::kU8);
  const ResizedAxes axes = axes_of(c, x.shape());
  return cast(resize(c, only_moves ? x : float_tensor(c, 0), axes, kFilter, takes_channels_last_kernel(c, axes)),
              x.dtype());
}

/// If no axis changes its size, eager's bicubic gradient is a copy of `given`, whatever the factors are.
Value copied_if_sizes_stay(Value given, Value computed, const ResizedAxes& axes) {
  Flag all_stay = 1;
  for (const ResizedAxis& resized : axes) all_stay = min(all_stay, same_size(resized.to, resized.from));
  if (all_stay == 0) return computed;
  for (const ResizedAxis& resized : axes) {
    const Value last = size_value(given.builder(), given.size(resized.axis) - 1);
    given = ops::take(given, resized.axis, minimum(iota(given.builder(), resized.from), last));
  }
  return choose(all_stay, conform(given, computed.shape()), computed);
}

/// Eager's gradients find nearest neighbours as its channels-last kernel does, whichever kernel ran forward.
template <Filter kFilter>
Value gradient(const Call& c) {
  const Value given = float_tensor(c, 0);
  const Value x = broadcast_to(constant(c.builder(), given.dtype(), 0), c.sizes("input_size"));
  const ResizedAxes axes = axes_of(c, x.shape());
  const Value result = ops::pull_back(x, given, [&](Value input) { return resize(c, input, axes, kFilter, 1); });
  return cast(kFilter == kCubic ? copied_if_sizes_stay(given, result, axes) : result, c.tensor(0).dtype());
}

constexpr std::string_view kNearest1d = "self, output_size, scales=None";
constexpr std::string_view kNearest2d = "self, output_size, scales_h=None, scales_w=None";
constexpr std::string_view kNearest3d = "self, output_size, scales_d=None, scales_h=None, scales_w=None";
constexpr std::string_view kSmooth2d = "self, output_size, align_corners, scales_h=None, scales_w=None";
constexpr std::string_view kNearestByEither = "input, output_size, scale_factors";
constexpr std::string_view kSmoothByEither = "input, output_size, align_corners, scale_factors";
constexpr std::string_view kOfNearest1d = "grad_output, output_size, input_size, scales=None";
constexpr std::string_view kOfNearest2d = "grad_output, output_size, input_size, scales_h=None, scales_w=None";
constexpr std::string_view kOfNearest3d =
    "grad_output, output_size, input_size, scales_d=None, scales_h=None, scales_w=None";
constexpr std::string_view kOfSmooth2d =
    "grad_output, output_size, input_size, align_corners, scales_h=None, scales_w=None";

constexpr Entry kEntries[] = {
    {"upsample_nearest1d", kNearest1d, interpolate<kNearest>},
    {"upsample_nearest2d", kNearest2d, interpolate<kNearest>},
    {"upsample_nearest3d", kNearest3d, interpolate<kNearest>},
    {"_upsample_nearest_exact1d", kNearest1d, interpolate<kNearestExact>},
    {"_upsample_nearest_exact2d", kNearest2d, interpolate<kNearestExact>},
    {"_upsample_nearest_exact3d", kNearest3d, interpolate<kNearestExact>},
    {"upsample_linear1d", "self, output_size, align_corners, scales=None", interpolate<kLinear>},
    {"upsample_bilinear2d", kSmooth2d, interpolate<kLinear>},
    {"upsample_trilinear3d", "self, output_size, align_corners, scales_d=None, scales_h=None, scales_w=None",
     interpolate<kLinear>},
    {"upsample_bicubic2d", kSmooth2d, interpolate<kCubic>},

    {"upsample_nearest1d.vec, upsample_nearest2d.vec, upsample_nearest3d.vec", kNearestByEither, interpolate<kNearest>},
    {"_upsample_nearest_exact1d.vec, _upsample_nearest_exact2d.vec, _upsample_nearest_exact3d.vec", kNearestByEither,
     interpolate<kNearestExact>},
    {"upsample_linear1d.vec, upsample_bilinear2d.vec, upsample_trilinear3d.vec", kSmoothByEither, interpolate<kLinear>},
    {"upsample_bicubic2d.vec", kSmoothByEither, interpolate<kCubic>},

    {"upsample_nearest1d_backward", kOfNearest1d, gradient<kNearest>},
    {"upsample_nearest2d_backward", kOfNearest2d, gradient<kNearest>},
    {"upsample_nearest3d_backward", kOfNearest3d, gradient<kNearest>},
    {"_upsample_nearest_exact1d_backward", kOfNearest1d, gradient<kNearestExact>},
    {"_upsample_nearest_exact2d_backward", kOfNearest2d, gradient<kNearestExact>},
    {"_upsample_nearest_exact3d_backward", kOfNearest3d, gradient<kNearestExact>},
    {"upsample_linear1d_backward", "grad_output, output_size, input_size, align_corners, scales=None",
     gradient<kLinear>},
    {"upsample_bilinear2d_backward", kOfSmooth2d, gradient<kLinear>},
    {"upsample_trilinear3d_backward",
     "grad_output, output_size, input_size, align_corners, scales_d=None, scales_h=None, scales_w=None",
     gradient<kLinear>},
    {"upsample_bicubic2d_backward", kOfSmooth2d, gradient<kCubic>},
};

}  // namespace

std::span<const Entry> resizing_entries() { return kEntries; }

}  // namespace fusee::aten
