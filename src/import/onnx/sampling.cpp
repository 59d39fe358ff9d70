// Ops that interpolate: GridSample, AffineGrid and RoiAlign.
#include "ops/sampling.h"

#include "import/onnx/table.h"

namespace fusee::onnx {
namespace {

using namespace ops;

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

/// Pools x inside each of the `boxes`, [boxes, 4], to [boxes, rows, columns, channels]. Each bin takes so many
/// `samples` down and across.
Value pool_boxes(const Call& c, Value x, Value images, Value boxes, const std::array<Value, 2>& bin_sizes,
                 const Shape& samples) {
  // [boxes, rows, columns, samples down, samples across]
  std::vector<std::vector<Tap>> axes;
  for (int axis = 0; axis < 2; ++axis) {
    const auto steps = [&](const Dim& count, int place) {
      return along(cast(iota(c.builder(), count), x.dtype()), place, 5);
    };
    const Value bins = steps(c.list(axis == 0 ? "output_height" : "output_width", 1, 1)[0], 1 + axis);
    const Value within = (steps(samples[axis], 3 + axis) + 0.5) / size_as(c.builder(), samples[axis], x.dtype());
    const Value at = along(slice(boxes, 1, 1 - axis, 1), 0, 5) + (bins + within) * along(bin_sizes[axis], 0, 5);
    const Value last = size_as(c.builder(), x.size(2 + axis) - 1, x.dtype());
    const Value inside = cast((at >= -1) & (at <= last + 1), x.dtype());
    const Value held = minimum(maximum(at, 0), last);
    const Value part = held - floor(held);
    axes.push_back(
        {{index_within(floor(held), last), (1 - part) * inside}, {index_within(floor(held) + 1, last), part * inside}});
  }
  const bool averages = c.choice("mode", {"avg", "max"}) == "avg";
  const Value sampled = combine_corners(x, along(images, 0, 5), axes, averages ? add : larger);
  // A bin without samples is 0.
  const Value count = size_as(c.builder(), numel(samples), x.dtype());
  const Value pooled =
      averages ? sum(sampled, {3, 4}) / maximum(count, 1) : select(count > 0, amax(sampled, {3, 4}), 0);
  // Whatever order its users want, the channels of a sample are read as one run.
  return squeeze(stored(pooled), {3, 4});
}

Value roi_align(const Call& c) {
  const Value x = c.ranked(0, 4, 4);
  const int64_t samples = c.list("sampling_ratio", 1, 0)[0];
  require(samples >= 0, "sampling_ratio is negative");
  const bool centred = c.opset() >= 16 &&
                       c.choice("coordinate_transformation_mode", {"half_pixel", "output_half_pixel"}) == "half_pixel";
  const Value boxes = c.with_size(c.ranked(1, 2, 2), 1, 4) * c.real("spatial_scale", 1) - (centred ? 0.5 : 0);
  const Value images = cast(c.with_size(c.ranked(2, 1, 1), 0, boxes.size(0)), DType::kI64);
  const auto bin_sizes = [&](Value of) {
    const auto side = [&](int axis, const char* bins) {
      const Value extent = slice(of, 1, 3 - axis, 1) - slice(of, 1, 1 - axis, 1);
      return (centred ? extent : maximum(extent, 1)) / c.list(bins, 1, 1)[0];
    };
    return std::array{side(0, "output_height"), side(1, "output_width")};
  };
  if (samples > 0) return move_axes(pool_boxes(c, x, images, boxes, bin_sizes(boxes), {samples, samples}), 3, 1);

  // By default a bin has a sample for each pixel that it covers, so each box has sizes of its own.
  const auto pool_one = [&](Value index, const Values& /*states*/) {
    const Value box = unsqueeze(take(boxes, 0, index), 0);
    const auto count = [](Value size) {
      return cast(minimum(select(size > 0, -floor(-scalar(size)), 0), 0x1p40), DType::kI64);
    };
    const std::array sizes = bin_sizes(box);
    const Shape counts = c.draft().sizes(std::array{scalar(count(sizes[0])), scalar(count(sizes[1]))});
    return Trip{.rows = {squeeze(pool_boxes(c, x, unsqueeze(take(images, 0, index), 0), box, sizes, counts), {0})}};
  };
  const Looped pooled = c.draft().allows_phases() ? loop(c.builder(), boxes.size(0), {}, {}, pool_one)
                                                  : unroll(c.builder(), fix(boxes.size(0)), {}, pool_one);
  return move_axes(pooled.stacks.at(0), 3, 1);
}

}  // namespace

Entries sampling_entries() {
  return {{"GridSample", kWide, grid_sample}, {"AffineGrid", kWide, affine_grid}, {"RoiAlign", kWide, roi_align}};
}

}  // namespace fusee::onnx
