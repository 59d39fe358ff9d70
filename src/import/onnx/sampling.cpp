// Ops that interpolate: Resize, GridSample, AffineGrid and RoiAlign.
#include "ops/sampling.h"

#include <algorithm>
#include <cmath>

#include "import/onnx/table.h"

namespace fusee::onnx {
namespace {

using namespace ops;

/// Converts integers to floats: f32 for up to 16 bits, and else f64. Floats are unchanged.
Value as_floats(Value x) {
  return is_float(x.dtype()) ? x : cast(x, size_of(x.dtype()) <= 2 ? DType::kF32 : DType::kF64);
}

/// One axis of a Resize. Its positions and weights are tables, so its sizes are fixed.
struct ResizedAxis {
  int axis;
  Dim size;
  double scale;
  bool by_size = false;  ///< Whether the scale is the ratio of the two sizes, which a float may not hold exactly.
  double roi_start = 0;
  double roi_end = 1;
};

class Resizer {
 public:
  explicit Resizer(const Call& c)
      : c_(c),
        legacy_(c.op() == "Upsample" || c.opset() < 11),
        mode_(c.choice("mode", {"nearest", "linear", "cubic", "bilinear"})),
        transform_(legacy_ ? "asymmetric"
                           : c.choice("coordinate_transformation_mode",
                                      {"half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners",
                                       "asymmetric", "tf_half_pixel_for_nn", "tf_crop_and_resize"})),
        rounding_(legacy_ ? "floor"
                          : c.choice("nearest_mode", {"round_prefer_floor", "round_prefer_ceil", "floor", "ceil"})) {
    if (mode_ == "cubic") cubic_ = c.real("cubic_coeff_a", -0.75);
  }

  Value run() const {
    Value x = mode_ == "nearest" ? c_[0] : as_floats(c_[0]);
    Value outside;
    for (const ResizedAxis& resized : axes()) x = resize(x, resized, outside);
    const DType dtype = c_[0].dtype();
    // A cubic filter overshoots at an edge.
    const auto as_result = [&](Value y) {
      return is_integer(dtype) && is_float(y.dtype()) ? saturated(elementwise(ScalarOp::kRound, {y}), dtype)
                                                      : cast(y, dtype);
    };
    if (!outside) return as_result(x);
    return select(outside, as_result(c_.number(DType::kF32, c_.real("extrapolation_value", 0))), as_result(x));
  }

 private:
  bool given(size_t i) const { return c_.has(i) && c_[i].type().numel() != 0; }

  std::vector<ResizedAxis> axes() const {
    const Value x = c_[0];
    const std::optional<std::vector<Dim>> named = c_.listed("axes", 4);
    const Axes list = named ? axes_of(*named, x.rank()) : axis_range(0, x.rank());
    std::vector<ResizedAxis> result = given(3) ? to_sizes(list) : by_scales(list);
    for (size_t i = 0; transform_ == "tf_crop_and_resize" && given(1) && i < list.size(); ++i) {
      result[i].roi_start = c_.reals(1).at(i);
      result[i].roi_end = c_.reals(1).at(i + list.size());
    }
    return result;
  }

  std::vector<ResizedAxis> by_scales(const Axes& list) const {
    const Attribute* listed = c_.attribute("scales");
    const std::vector<double> scales = listed ? listed->reals : c_.reals(legacy_ ? 1 : 2);
    require(scales.size() == list.size(), "it has {} scales for {} axes", scales.size(), list.size());
    std::vector<ResizedAxis> result;
    for (const int axis : list) {
      const double scale = scales.at(result.size());
      require(scale > 0 && scale < 0x1p24, "a scale is {}", scale);
      const Dim& size = c_[0].size(axis);
      const double length =
          scale == std::trunc(scale) ? 0 : std::min(static_cast<float>(scale) * static_cast<float>(fix(size)), 0x1p62F);
      result.push_back({axis,
                        scale == std::trunc(scale) ? size * static_cast<int64_t>(scale) : static_cast<int64_t>(length),
                        scale});
    }
    return result;
  }

  std::vector<ResizedAxis> to_sizes(const Axes& list) const {
    const std::string_view policy = c_.choice("keep_aspect_ratio_policy", {"stretch", "not_larger", "not_smaller"});
    require(c_.dims(3).size() == list.size(), "it has {} sizes for {} axes", c_.dims(3).size(), list.size());
    std::vector<ResizedAxis> result;
    for (const int axis : list) {
      const Dim size = c_.dims(3).at(result.size());
      require(c_.at_most(0, size), "a size is negative");
      const Dim& old = c_[0].size(axis);
      const std::optional<Dim> ratio = old == 0 ? Dim(1) : exact_div(size, old);
      result.push_back({axis, size,
                        ratio && ratio->is_constant()
                            ? static_cast<double>(ratio->constant())
                            : static_cast<double>(fix(size)) / static_cast<double>(fix(old))});
    }
    for (ResizedAxis& resized : result) resized.by_size = policy == "stretch";
    if (policy == "stretch" || result.empty()) return result;
    const auto [least, most] = std::ranges::minmax(result, {}, &ResizedAxis::scale);
    for (ResizedAxis& resized : result) {
      resized.scale = policy == "not_larger" ? least.scale : most.scale;
      resized.size = std::llround(resized.scale * static_cast<double>(fix(c_[0].size(resized.axis))));
    }
    return result;
  }

  double source(const ResizedAxis& r, double length, double i) const {
    const auto whole = static_cast<double>(r.size.constant());
    // A given scale is a float, and only in floats do round numbers such as 0.6 give whole positions.
    const auto unscaled = [&](double at) {
      return r.by_size ? at * length / whole : static_cast<float>(at) / static_cast<float>(r.scale);
    };
    if (transform_ == "asymmetric") return unscaled(i);
    if (transform_ == "align_corners") return whole == 1 ? 0 : i * (length - 1) / (whole - 1);
    if (transform_ == "tf_half_pixel_for_nn") return unscaled(i + 0.5);
    if (transform_ == "tf_crop_and_resize")
      return (r.roi_start + (r.roi_end - r.roi_start) * (whole == 1 ? 0.5 : i / (whole - 1))) * (length - 1);
    if (transform_ == "pytorch_half_pixel" && whole == 1) return 0;
    if (transform_ == "half_pixel_symmetric") return unscaled(i + 0.5 - whole / 2) + (length - 1) / 2;
    return unscaled(i + 0.5) - 0.5;
  }

  double nearest(double at, double scale) const {
    if (legacy_ && scale < 1) return std::ceil(at);
    if (rounding_ == "floor" || rounding_ == "ceil") return rounding_ == "floor" ? std::floor(at) : std::ceil(at);
    return rounding_ == "round_prefer_floor" ? std::ceil(at - 0.5) : std::floor(at + 0.5);
  }

  double weight(double distance) const {
    if (!cubic_) return std::max(1 - distance, 0.0);
    if (distance >= 2) return 0;
    return distance <= 1 ? near_cubic(distance, *cubic_) : far_cubic(distance, *cubic_);
  }

  double stretch_of(const ResizedAxis& r) const {
    return mode_ != "nearest" && c_.flag("antialias") ? std::min(r.scale, 1.0) : 1;
  }

  /// How many elements the filter takes on each side of a position.
  int reach_of(const ResizedAxis& r, int64_t size) const {
    constexpr double kWidestReach = 512;
    constexpr int64_t kMostTaps = int64_t{1} << 24;
    const double radius = std::ceil((cubic_ ? 2 : 1) / stretch_of(r));
    require<Unsupported>(radius >= 1 && radius <= kWidestReach, "its filter is wider than {} elements",
                         2 * kWidestReach);
    const int reach = static_cast<int>(radius);
    require<Unsupported>(size >= 0 && size <= kMostTaps / (2 * reach),
                         "Fusee takes up to {} taps along an axis, and {} results need more", kMostTaps, size);
    return reach;
  }

  Value resize(Value x, const ResizedAxis& r, Value& outside) const {
    const bool crops = transform_ == "tf_crop_and_resize";
    if (r.scale == 1 && !crops) return x;
    const bool repeats = transform_ == "asymmetric" ? rounding_ == "floor"
                                                    : transform_ == "half_pixel" && rounding_.starts_with("round");
    if (mode_ == "nearest" && repeats && r.scale == std::trunc(r.scale) && r.scale < 0x1p53)
      return repeat_each(x, r.axis, static_cast<int64_t>(r.scale));

    const auto length = static_cast<double>(fix(x.size(r.axis)));
    const int64_t size = fix(r.size);
    const int reach = reach_of(r, size);
    std::vector<double> at(size);
    for (int64_t i = 0; i < size; ++i) at[i] = source(r, length, static_cast<double>(i));
    const auto pick = [&](const std::function<double(int64_t)>& position) {
      return take(x, r.axis, c_.table(DType::kI64, {size}, [&](int64_t i) {
        return std::max(std::min(position(i), length - 1), 0.0);
      }));
    };
    if (crops) {
      const Value out =
          along(c_.table(DType::kBool, {size}, [&](int64_t i) { return int64_t{at[i] < 0 || at[i] > length - 1}; }),
                r.axis, x.rank());
      outside = outside ? outside | out : out;
    }
    if (mode_ == "nearest") return pick([&](int64_t i) { return nearest(at[i], r.scale); });

    const double stretch = stretch_of(r);
    const bool exclude = c_.flag("exclude_outside");
    const auto tap_weight = [&](int64_t i, int tap) {
      const double place = std::floor(at[i]) + tap;
      return exclude && (place < 0 || place >= length) ? 0 : weight(std::abs(place - at[i]) * stretch);
    };
    std::vector<double> totals(size);
    for (int64_t i = 0; i < size; ++i) {
      for (int tap = 1 - reach; tap <= reach; ++tap) totals[i] += tap_weight(i, tap);
    }
    const auto share = [&](int64_t i, int tap) { return totals[i] == 0 ? 0 : tap_weight(i, tap) / totals[i]; };
    Value result;
    for (int tap = 1 - reach; tap <= reach; ++tap) {
      const Value shares =
          along(c_.table(x.dtype(), {size}, [&](int64_t i) { return share(i, tap); }), r.axis, x.rank());
      const Value term = pick([&](int64_t i) { return std::floor(at[i]) + tap; }) * shares;
      result = result ? result + term : term;
    }
    return result;
  }

  const Call& c_;
  bool legacy_;
  std::string_view mode_;
  std::string_view transform_;
  std::string_view rounding_;
  std::optional<double> cubic_;  ///< The filter's coefficient.
};

Value grid_sample(const Call& c) {
  using enum GridSampling::Filter;
  using enum GridSampling::Padding;
  const std::string_view mode = c.choice("mode", {"linear", "nearest", "cubic", "bilinear", "bicubic"});
  const std::string_view padding = c.choice("padding_mode", {"zeros", "border", "reflection"});
  const GridSampling sampling{mode == "nearest"          ? kNearest
                              : mode.ends_with("linear") ? kLinear
                                                         : kCubic,
                              padding == "zeros"    ? kZeros
                              : padding == "border" ? kBorder
                                                    : kReflection,
                              c.flag("align_corners")};
  const Value x = as_floats(c.ranked(0, 3, 5));
  const int last = x.rank() - 1;
  const Value grid = cast(c.with_size(c.ranked(1, x.rank(), x.rank()), last, last - 1), x.dtype());
  const Value sampled = ops::grid_sample(x, grid, sampling);
  return is_integer(c[0].dtype()) ? saturated(sampled, c[0].dtype()) : cast(sampled, c[0].dtype());
}

Value affine_grid(const Call& c) {
  const Value theta = c.ranked(0, 3, 3);
  const Shape size = c.dims(1);
  const int rank = static_cast<int>(size.size()) - 2;
  require(rank == 2 || rank == 3, "the size has {} values", size.size());
  const Shape spatial(size.begin() + 2, size.end());
  std::vector<Value> point;
  for (int axis = rank; axis-- > 0;) {
    const Value i = cast(iota(c.builder(), spatial[axis]), theta.dtype());
    const Value length = size_as(c.builder(), spatial[axis], theta.dtype());
    const Value at = c.flag("align_corners") ? i * 2 / maximum(length - 1, 1) - 1 : (i * 2 + 1) / length - 1;
    point.push_back(broadcast_to(along(at, axis, rank), spatial));
  }
  point.push_back(constant_like(point[0], 1));
  const Value moved =
      multiply_matrices(c, reshape(stack(point, rank), {numel(spatial), rank + 1}), transpose(theta, 1, 2));
  Shape shape = spatial;
  shape.insert(shape.begin(), theta.size(0));
  shape.emplace_back(rank);
  return reshape(moved, shape);
}

Value roi_align(const Call& c) {
  const Value x = c.ranked(0, 4, 4);
  const int64_t samples = c.list("sampling_ratio", 1, 0)[0];
  require<Unsupported>(samples > 0, "Fusee needs a positive sampling_ratio");
  const bool centred = c.opset() >= 16 &&
                       c.choice("coordinate_transformation_mode", {"half_pixel", "output_half_pixel"}) == "half_pixel";
  const Value boxes = c.with_size(c.ranked(1, 2, 2), 1, 4) * c.real("spatial_scale", 1) - (centred ? 0.5 : 0);
  // [boxes, rows, columns, samples down, samples across]
  std::vector<std::vector<Tap>> axes;
  for (int axis = 0; axis < 2; ++axis) {
    const int64_t bins = c.list(axis == 0 ? "output_height" : "output_width", 1, 1)[0];
    const Value start = along(slice(boxes, 1, 1 - axis, 1), 0, 5);
    const Value extent = along(slice(boxes, 1, 3 - axis, 1), 0, 5) - start;
    const auto steps = [&](int64_t count, int place) {
      return along(cast(iota(c.builder(), count), x.dtype()), place, 5);
    };
    const Value at = start + (steps(bins, 1 + axis) + (steps(samples, 3 + axis) + 0.5) / samples) *
                                 ((centred ? extent : maximum(extent, 1)) / bins);
    const Value last = size_as(c.builder(), x.size(2 + axis) - 1, x.dtype());
    const Value inside = cast((at >= -1) & (at <= last + 1), x.dtype());
    const Value held = minimum(maximum(at, 0), last);
    const Value part = held - floor(held);
    axes.push_back(
        {{index_within(floor(held), last), (1 - part) * inside}, {index_within(floor(held) + 1, last), part * inside}});
  }
  const bool averages = c.choice("mode", {"avg", "max"}) == "avg";
  const Value sampled = combine_corners(x, along(cast(c[2], DType::kI64), 0, 5), axes, averages ? add : larger);
  const Value pooled = averages ? mean(sampled, {3, 4}) : amax(sampled, {3, 4});
  return move_axes(squeeze(pooled, {3, 4}), 3, 1);
}

}  // namespace

Entries sampling_entries() {
  const auto resize = [](Call& c) { return Resizer(c).run(); };
  return {{"Resize", kWide, resize},
          {"Upsample", kWide, resize},
          {"GridSample", kWide, grid_sample},
          {"AffineGrid", kWide, affine_grid},
          {"RoiAlign", kWide, roi_align}};
}

}  // namespace fusee::onnx
