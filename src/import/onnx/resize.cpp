// Resize and Upsample. The positions and weights along each axis are small vectors, which are computed from its sizes.
#include <algorithm>
#include <cmath>

#include "import/onnx/table.h"
#include "ops/sampling.h"

namespace fusee::onnx {
namespace {

using namespace ops;

struct ResizedAxis {
  int axis;
  Dim size;
  Value scale;                  ///< An f64.
  std::optional<double> known;  ///< The scale, if it is the same for all calls.
  bool by_size = false;  ///< Whether the scale is the ratio of the two sizes, which a float may not hold exactly.
  Value roi_start;
  Value roi_end;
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
                          : c.choice("nearest_mode", {"round_prefer_floor", "round_prefer_ceil", "floor", "ceil"})),
        antialiases_(mode_ != "nearest" && c.flag("antialias")) {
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
  Value real(double number) const { return c_.number(DType::kF64, number); }
  Value real(const Dim& size) const { return size_as(c_.builder(), size, DType::kF64); }

  std::vector<ResizedAxis> axes() const {
    const Value x = c_[0];
    const std::optional<std::vector<Dim>> named = c_.listed("axes", 4);
    const Axes list = named ? axes_of(*named, x.rank()) : axis_range(0, x.rank());
    std::vector<ResizedAxis> result = given(3) ? to_sizes(list) : by_scales(list);
    for (size_t i = 0; transform_ == "tf_crop_and_resize" && i < list.size(); ++i) {
      const auto bound = [&](size_t place, double otherwise) {
        return given(1) ? cast(scalar(slice(c_.ranked(1, 1, 1), 0, static_cast<int64_t>(place), 1)), DType::kF64)
                        : real(otherwise);
      };
      result[i].roi_start = bound(i, 0);
      result[i].roi_end = bound(i + list.size(), 1);
    }
    return result;
  }

  /// The scales as f32 values, each a constant where that is known. If none is, as for an input, any axis may be
  /// resized, and so their values are needed now.
  Values scales() const {
    const size_t input = legacy_ ? 1 : 2;
    Values found;
    if (const Attribute* listed = c_.attribute("scales")) {
      for (const double scale : listed->reals) found.push_back(c_.number(DType::kF32, scale));
      return found;
    }
    if (!antialiases_) found = c_.draft().elements(c_[input], DType::kF32);
    for (Value& scale : found) {
      const Known* known = c_.translation().constants().peek(scale);
      if (known && known->dims.empty()) scale = c_.number(DType::kF32, double{*known->tensor.data<float>()});
    }
    if (std::ranges::any_of(found, [](Value scale) { return constant_value(scale).has_value(); })) return found;
    found.clear();
    for (const double scale : c_.reals(input)) found.push_back(c_.number(DType::kF32, scale));
    return found;
  }

  std::vector<ResizedAxis> by_scales(const Axes& list) const {
    const Values all = scales();
    require(all.size() == list.size(), "it has {} scales for {} axes", all.size(), list.size());
    std::vector<ResizedAxis> result;
    for (const int axis : list) {
      const Value scale = all[result.size()];
      ResizedAxis& resized = result.emplace_back(ResizedAxis{.axis = axis, .scale = cast(scale, DType::kF64)});
      if (const std::optional<Scalar> known = constant_value(scale)) resized.known = std::get<double>(*known);
      const double usual = resized.known.value_or(0.5);
      require(usual > 0 && usual < 0x1p24, "a scale is {}", usual);
      const Dim& size = c_[0].size(axis);
      resized.size = usual == std::trunc(usual)
                         ? size * static_cast<int64_t>(usual)
                         : c_.draft().sizes(cast(size_as(c_.builder(), size, DType::kF32) * scale, DType::kI64))[0];
    }
    return result;
  }

  std::vector<ResizedAxis> to_sizes(const Axes& list) const {
    const std::string_view policy = c_.choice("keep_aspect_ratio_policy", {"stretch", "not_larger", "not_smaller"});
    const Shape sizes =
        antialiases_ || c_[3].node().is<op::Parameter>() ? c_.dims_from("sizes", 3).value() : c_.dims(3);
    require(sizes.size() == list.size(), "it has {} sizes for {} axes", sizes.size(), list.size());
    std::vector<ResizedAxis> result;
    for (const int axis : list) {
      const Dim& size = sizes[result.size()];
      const Dim& old = c_[0].size(axis);
      c_.require_at_most(0, size, "a size is negative");
      ResizedAxis& resized =
          result.emplace_back(ResizedAxis{axis, size, real(size) / real(old), {}, policy == "stretch"});
      const std::optional<Dim> ratio = old == 0 ? Dim(1) : exact_div(size, old);
      if (ratio && ratio->is_constant()) {
        resized.known = static_cast<double>(ratio->constant());
      } else if (antialiases_ || (size.is_constant() && old.is_constant())) {
        resized.known = static_cast<double>(fix(size)) / static_cast<double>(fix(old));
      }
    }
    if (policy != "stretch" && !result.empty()) keep_aspect_ratio(result, policy == "not_larger");
    return result;
  }

  void keep_aspect_ratio(std::vector<ResizedAxis>& axes, bool takes_least) const {
    Value scale = axes[0].scale;
    for (const ResizedAxis& resized : axes)
      scale = takes_least ? minimum(scale, resized.scale) : maximum(scale, resized.scale);
    const Known* known =
        antialiases_ ? &c_.translation().constants().insist(scale) : c_.translation().constants().peek(scale);
    for (ResizedAxis& resized : axes) {
      resized.scale = scale;
      resized.known = known && known->dims.empty() ? std::optional(*known->tensor.data<double>()) : std::nullopt;
      resized.size = c_.draft().sizes(cast(scale * real(c_[0].size(resized.axis)) + 0.5, DType::kI64))[0];
    }
  }

  /// Where each result lies in the input, which has `length` elements.
  Value source(const ResizedAxis& r, Value length) const {
    const Value i = cast(iota(c_.builder(), r.size), DType::kF64);
    const Value whole = real(r.size);
    // A given scale is a float, and only in floats do round numbers such as 0.6 give whole positions.
    const auto unscaled = [&](Value at) {
      return r.by_size ? at * length / whole : cast(cast(at, DType::kF32) / cast(r.scale, DType::kF32), DType::kF64);
    };
    const auto unless_single = [&](double single, Value at) { return select(equal(whole, 1), single, at); };
    if (transform_ == "asymmetric") return unscaled(i);
    if (transform_ == "align_corners") return unless_single(0, i * (length - 1) / (whole - 1));
    if (transform_ == "tf_half_pixel_for_nn") return unscaled(i + 0.5);
    if (transform_ == "tf_crop_and_resize")
      return (r.roi_start + (r.roi_end - r.roi_start) * unless_single(0.5, i / (whole - 1))) * (length - 1);
    if (transform_ == "half_pixel_symmetric") return unscaled(i + 0.5 - whole / 2) + (length - 1) / 2;
    const Value centre = unscaled(i + 0.5) - 0.5;
    return transform_ == "pytorch_half_pixel" ? unless_single(0, centre) : centre;
  }

  Value nearest(Value at, Value scale) const {
    const auto ceil = [](Value x) { return elementwise(ScalarOp::kCeil, {x}); };
    if (legacy_) return select(scale < 1, ceil(at), floor(at));
    if (rounding_ == "floor" || rounding_ == "ceil") return rounding_ == "floor" ? floor(at) : ceil(at);
    return rounding_ == "round_prefer_floor" ? ceil(at - 0.5) : floor(at + 0.5);
  }

  Value weight(Value distance) const {
    if (!cubic_) return maximum(1 - distance, 0);
    return select(distance >= 2, 0, select(distance <= 1, near_cubic(distance, *cubic_), far_cubic(distance, *cubic_)));
  }

  Value resize(Value x, const ResizedAxis& r, Value& outside) const {
    const bool crops = transform_ == "tf_crop_and_resize";
    if (r.known == 1 && !crops) return x;
    const Value last = real(x.size(r.axis) - 1);
    const Value at = source(r, last + 1);
    if (crops) {
      const Value out = along((at < 0) | (at > last), r.axis, x.rank());
      outside = outside ? outside | out : out;
    }
    if (mode_ == "nearest") return take(x, r.axis, stored(index_within(nearest(at, r.scale), last)));

    constexpr double kWidestReach = 512;
    constexpr int64_t kMostTaps = int64_t{1} << 24;
    const double stretch = antialiases_ ? std::min(r.known.value(), 1.0) : 1;
    const double radius = std::ceil((cubic_ ? 2 : 1) / stretch);
    require<Unsupported>(radius >= 1 && radius <= kWidestReach, "its filter is wider than {} elements",
                         2 * kWidestReach);
    const int taps = 2 * static_cast<int>(radius);
    require<Unsupported>(!r.size.is_constant() || r.size.constant() <= kMostTaps / taps,
                         "Fusee takes up to {} taps along an axis, and {} results need more", kMostTaps,
                         to_string(r.size));
    // [taps, results]
    const Value places = floor(at) + unsqueeze(cast(iota(c_.builder(), taps, 1 - taps / 2), DType::kF64), 1);
    Value weights = weight(abs(places - at) * stretch);
    if (c_.flag("exclude_outside")) weights = select((places < 0) | (places > last), 0, weights);
    const Value totals = sum(weights, {0});
    const Value shares = stored(cast(select(equal(totals, 0), 0, weights / totals), x.dtype()));
    const Value indices = stored(index_within(places, last));
    Value result;
    for (int tap = 0; tap < taps; ++tap) {
      const auto row = [&](Value table) { return squeeze(slice(table, 0, tap, 1), {0}); };
      result = plus(take(x, r.axis, row(indices)) * along(row(shares), r.axis, x.rank()), result);
    }
    return result;
  }

  const Call& c_;
  bool legacy_;
  std::string_view mode_;
  std::string_view transform_;
  std::string_view rounding_;
  bool antialiases_;
  std::optional<double> cubic_;  ///< The filter's coefficient.
};

}  // namespace

Entries resize_entries() {
  const auto resize = [](Call& c) { return Resizer(c).run(); };
  return {{"Resize", kWide, resize}, {"Upsample", kWide, resize}};
}

}  // namespace fusee::onnx
