// Along an axis, tap t takes element i of the input to position i * stride + t * dilation. The positions with one
// remainder modulo the stride, a phase, are thus an ordinary convolution with no stride, by some of the taps, mirrored.
// No zeros are put among the taps or the inputs, since zero times infinity is NaN.
// With few output channels it is quicker to multiply every tap with every pixel, and then add the products that
// overlap.
#include "ops/transposed_convolution.h"

#include <algorithm>
#include <numeric>

#include "ops/contractions.h"
#include "ops/indexing.h"
#include "ops/views.h"
#include "support/error.h"

namespace fusee::ops {
namespace {

/// Neighbouring phases of an axis that have equally many taps, and so can be the channels of one convolution.
struct Phases {
  int64_t first_tap;  ///< The first phase's first tap. Each later phase starts one tap further.
  int64_t count;
  int64_t period;         ///< From one tap of a phase to its next.
  op::WindowAxis window;  ///< The window of the convolution that computes these phases.
};

/// How much of a crop the convolution itself can leave out, by padding less.
Dim cropped_early(const op::WindowAxis& axis, const Dim& crop) {
  return axis.stride == 1 ? min(max(crop, 0), axis.span() - 1) : 0;
}

/// Each choice of phases for all the axes.
std::vector<std::vector<Phases>> split_into_phases(const std::vector<op::WindowAxis>& window) {
  constexpr size_t kMostParts = 4096;
  std::vector<std::vector<Phases>> parts(1);
  for (const op::WindowAxis& axis : window) {
    const int64_t common = std::gcd(axis.stride, axis.dilation);
    const int64_t period = axis.stride / common;
    const int64_t longer_phases = axis.size % period;
    std::vector<std::vector<Phases>> extended;
    for (int64_t first = 0, end = 0; first < std::min(axis.size, period); first = end) {
      end = first < longer_phases ? longer_phases : period;
      if (axis.dilation > 1) end = first + 1;  // The next tap's phase is then no neighbour.
      op::WindowAxis own{.size = ceil_quotient(axis.size - first, period), .dilation = axis.dilation / common};
      own.before = own.span() - 1 - cropped_early(axis, axis.before);
      own.after = own.span() - 1 - cropped_early(axis, axis.after);
      for (const std::vector<Phases>& part : parts)
        extended.emplace_back(part).push_back({first, end - first, period, own});
      require<Unsupported>(extended.size() <= kMostParts, "the strides and dilations make more than {} phases",
                           kMostParts);
    }
    parts = std::move(extended);
  }
  return parts;
}

/// The convolution for one choice of phases. x has its channels last, and the weight is
/// [groups, inputs, outputs, window...]. The result is [N, spatial..., groups, phases..., outputs].
Value convolve_phases(Value x, Value weight, const std::vector<Phases>& part) {
  const std::vector<Dim> strides = dense_strides(weight.shape());
  op::Conv conv{.groups = weight.size(0).constant(), .skips_padding = true};
  op::View filter;
  const auto add_axis = [&](const Dim& size, const Dim& stride) {
    filter.shape.push_back(size);
    filter.strides.push_back(stride);
  };
  for (size_t i = 0; i < part.size(); ++i) {
    conv.window.push_back(part[i].window);
    add_axis(part[i].window.size, -strides[3 + i] * part[i].period);
    filter.offset += strides[3 + i] * (part[i].first_tap + (part[i].window.size - 1) * part[i].period);
  }
  add_axis(weight.size(1), strides[1]);
  Shape filter_shape = filter.shape;

  // A depthwise convolution keeps its kernel: each phase has a copy of the groups.
  const bool depthwise = conv.groups > 1 && weight.size(1) == 1 && weight.size(2) == 1;
  const int outer = depthwise ? 2 : 0;
  const int inner = depthwise ? 0 : 2;
  add_axis(weight.size(outer), strides[outer]);
  for (size_t i = 0; i < part.size(); ++i) add_axis(part[i].count, strides[3 + i]);
  add_axis(weight.size(inner), strides[inner]);
  const std::span<const Dim> channels = std::span(filter.shape).subspan(filter_shape.size());
  filter_shape.push_back(numel(channels));
  if (depthwise) {
    std::vector<Dim> copies(x.rank(), 1);
    copies.back() = floor_div(numel(channels), conv.groups);
    x = tile(x, copies);
    conv.groups = numel(channels).constant();
  }

  // Taps that are far apart are gathered once, and not by each task.
  const bool sparse = std::ranges::any_of(part, [](const Phases& phases) { return phases.period > 1; });
  const Value taps = sparse ? stored(view(weight, filter)) : view(weight, filter);
  const Value y = x.builder().add(std::move(conv), {x, reshape(taps, filter_shape)});
  Shape shape(y.shape().begin(), y.shape().end() - 1);
  shape.insert(shape.end(), channels.begin(), channels.end());
  return reshape(y, shape);
}

/// Pads a result of convolve_phases to all the phases, and to the spatial size that they have in common.
Value among_all_phases(Value y, const std::vector<Phases>& part, const std::vector<op::WindowAxis>& window) {
  std::vector<Dim> before(y.rank());
  std::vector<Dim> after(y.rank());
  for (size_t i = 0; i < window.size(); ++i) {
    const op::WindowAxis& axis = window[i];
    const int64_t start = part[i].first_tap * axis.dilation;
    const size_t spatial = 1 + i;
    const size_t phase = 2 + window.size() + i;
    before[spatial] = start / axis.stride;
    after[spatial] = (axis.span() - 1) / axis.stride - before[spatial] - (part[i].window.span() - 1);
    before[phase] = start % axis.stride;
    after[phase] = axis.stride - before[phase] - part[i].count;
  }
  return pad(y, before, after, constant(y.builder(), y.dtype(), 0));
}

/// x[N, C, spatial...] and weight[C, O / groups, window...] give [N, spatial..., groups, phases..., outputs].
Value by_convolutions(Value x, Value weight, const std::vector<op::WindowAxis>& window, int64_t groups) {
  x = move_axes(x, 1, x.rank() - 1);
  weight = split_axis(weight, 0, groups, floor_div(weight.size(0), groups));
  const std::vector<std::vector<Phases>> parts = split_into_phases(window);
  Value y;
  for (const std::vector<Phases>& part : parts) {
    const Value own = among_all_phases(convolve_phases(x, weight, part), part, window);
    y = y ? y + own : own;
  }
  // The parts are joined a vector of channels at a time, which the interleaving could not do.
  return parts.size() > 1 ? stored(y) : y;
}

/// Whether the outputs would leave most of a convolution's vectors empty, and the products of all the taps are few
/// enough to store.
bool suits_overlap_add(Value weight, const std::vector<op::WindowAxis>& window, int64_t groups) {
  constexpr int64_t kFewOutputs = 4;
  constexpr int64_t kMostOverlaps = 16;
  int64_t overlaps = 1;
  for (const op::WindowAxis& axis : window) {
    overlaps *= ceil_quotient(axis.size, axis.stride);
    if (axis.dilation > 1 || overlaps > kMostOverlaps) return false;
  }
  return groups == 1 && provably_le(weight.size(1), kFewOutputs);
}

/// Turns the axis `taps` of y into phases: each run of `stride` taps is added one place further along `spatial`.
Value add_overlaps(Value y, int taps, int spatial, const op::WindowAxis& axis) {
  const int64_t runs = ceil_quotient(axis.size, axis.stride);
  Value sum;
  for (int64_t run = 0; run < runs; ++run) {
    const int64_t count = std::min(axis.stride, axis.size - run * axis.stride);
    std::vector<Dim> before(y.rank());
    std::vector<Dim> after(y.rank());
    after[taps] = axis.stride - count;
    before[spatial] = run;
    after[spatial] = runs - 1 - run;
    const Value term =
        pad(slice(y, taps, run * axis.stride, count), before, after, constant(y.builder(), y.dtype(), 0));
    sum = sum ? sum + term : term;
  }
  return pad_with_zeros(stored(sum), spatial, -cropped_early(axis, axis.before), -cropped_early(axis, axis.after));
}

/// The same as by_convolutions for one group, from one matmul of every tap with every pixel.
Value by_overlap_add(Value x, Value weight, const std::vector<op::WindowAxis>& window) {
  const int count = static_cast<int>(window.size());
  const auto columns = std::span(weight.shape()).subspan(1);
  const auto pixels = std::span(x.shape()).subspan(2);
  Shape shape{x.size(0)};
  shape.insert(shape.end(), columns.begin(), columns.end());
  shape.insert(shape.end(), pixels.begin(), pixels.end());
  const Value taps = transpose(reshape(weight, {weight.size(0), numel(columns)}), 0, 1);
  const Value for_each_image = broadcast_to(taps, {x.size(0), taps.size(0), taps.size(1)});
  Value y = reshape(matmul(for_each_image, reshape(x, {x.size(0), x.size(1), numel(pixels)})), shape);
  for (int i = 0; i < count; ++i) y = add_overlaps(y, 2 + i, 2 + count + i, window[i]);
  y = move_axes(move_axes(y, 2 + count, 1, count), 1 + count, y.rank() - 1);
  return unsqueeze(y, 1 + count);
}

/// From [N, spatial..., groups, phases..., outputs] to the cropped result, with its channels last.
Value interleaved(Value y, const std::vector<op::WindowAxis>& window) {
  const int count = static_cast<int>(window.size());
  Axes order{0};
  Shape shape{y.size(0)};
  std::vector<Dim> before(count + 2);
  std::vector<Dim> after(count + 2);
  for (int i = 0; i < count; ++i) {
    const op::WindowAxis& axis = window[i];
    order.insert(order.end(), {1 + i, 2 + count + i});
    shape.push_back(y.size(1 + i) * axis.stride);
    const int64_t past_last_tap = axis.stride - 1 - (axis.span() - 1) % axis.stride;
    before[1 + i] = cropped_early(axis, axis.before) - axis.before;
    after[1 + i] = cropped_early(axis, axis.after) - axis.after - past_last_tap;
  }
  order.insert(order.end(), {1 + count, y.rank() - 1});
  shape.push_back(y.size(1 + count) * y.size(-1));
  return pad_constant(reshape(permute(y, order), shape), before, after, constant(y.builder(), y.dtype(), 0));
}

}  // namespace

Value transposed_convolution(Value x, Value weight, Value bias, const std::vector<op::WindowAxis>& window,
                             int64_t groups) {
  require(x.rank() == std::ssize(window) + 2 && weight.rank() == x.rank() && groups > 0,
          "ranks {} and {} do not fit a {}-d window in {} groups", x.rank(), weight.rank(), window.size(), groups);
  for (size_t i = 0; i < window.size(); ++i) {
    const op::WindowAxis& axis = window[i];
    require(axis.size >= 1 && axis.stride >= 1 && axis.dilation >= 1, "sizes, strides and dilations must be positive");
    require(weight.shape()[2 + i] == axis.size, "the weights do not have the window's size");
  }
  const Value phases = suits_overlap_add(weight, window, groups) ? by_overlap_add(x, weight, window)
                                                                 : by_convolutions(x, weight, window, groups);
  const Value y = interleaved(phases, window);
  return move_axes(bias ? y + bias : y, y.rank() - 1, 1);
}

}  // namespace fusee::ops
