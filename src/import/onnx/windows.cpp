// Convolution and pooling.
#include <algorithm>

#include "import/onnx/table.h"
#include "ops/activations.h"
#include "ops/pooling.h"
#include "ops/sampling.h"
#include "ops/transposed_convolution.h"

namespace fusee::onnx {
namespace {

using namespace ops;
using Window = std::vector<op::WindowAxis>;

std::string_view auto_pad(const Call& c) {
  return c.choice("auto_pad", {"NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER", ""});
}

/// The window that the attributes describe, with the explicit padding of `pads`.
Window given_window(const Call& c, const Integers& sizes) {
  const size_t rank = sizes.size();
  const Integers strides = c.list("strides", rank, 1);
  const Integers dilations = c.list("dilations", rank, 1);
  const Integers pads = auto_pad(c) == "VALID" ? Integers(2 * rank) : c.list("pads", 2 * rank, 0);
  Window window;
  for (size_t i = 0; i < rank; ++i) {
    require<Unsupported>(sizes[i] >= 1 && strides[i] >= 1 && dilations[i] >= 1 && pads[i] >= 0 && pads[i + rank] >= 0,
                         "sizes, strides and dilations must be positive, and no padding negative");
    window.push_back({sizes[i], strides[i], dilations[i], pads[i], pads[i + rank]});
  }
  return window;
}

void share_padding(op::WindowAxis& axis, const Dim& total, bool more_after) {
  (more_after ? axis.before : axis.after) = floor_div(total, 2);
  (more_after ? axis.after : axis.before) = total - floor_div(total, 2);
}

Window window_over(const Call& c, Value x, const Integers& sizes) {
  Window window = given_window(c, sizes);
  for (int i = 0; auto_pad(c).starts_with("SAME") && i < std::ssize(window); ++i) {
    const Dim& size = x.size(i + 2);
    const Dim total = (ceil_div(size, window[i].stride) - 1) * window[i].stride + window[i].span() - size;
    share_padding(window[i], c.larger(total, 0), auto_pad(c) == "SAME_UPPER");
  }
  return window;
}

Integers filter_sizes(const Call& c, Value x, Value weight) {
  require(x.rank() >= 3 && weight.rank() == x.rank(), "the ranks {} and {} do not fit", x.rank(), weight.rank());
  Integers sizes;
  for (const int axis : axis_range(2, x.rank())) sizes.push_back(fix(weight.size(axis)));
  const Attribute* stated = c.attribute("kernel_shape");
  require(!stated || stated->integers.empty() || stated->integers == sizes, "kernel_shape is not that of its filters");
  return sizes;
}

int64_t groups_of(const Call& c) {
  const int64_t groups = c.list("group", 1, 1)[0];
  require<Unsupported>(groups >= 1, "the number of groups is not positive");
  return groups;
}

Value convolve_transposed(const Call& c) {
  const Value x = c[0];
  Window window = given_window(c, filter_sizes(c, x, c[1]));
  const size_t rank = window.size();
  const Integers extra = c.list("output_padding", rank, 0);
  const Attribute* wanted = c.attribute("output_shape");
  for (size_t i = 0; i < rank; ++i) {
    op::WindowAxis& axis = window[i];
    const int at = static_cast<int>(i) + 2;
    const Dim whole = (x.size(at) - 1) * axis.stride + axis.span() + extra[i];
    if (wanted && !wanted->integers.empty()) {
      const Dim total = whole - wanted->integers.at(wanted->integers.size() - rank + i);
      share_padding(axis, c.larger(total, 0), auto_pad(c) == "SAME_UPPER");
      axis.after += c.smaller(total, 0);
    } else if (auto_pad(c).starts_with("SAME")) {
      share_padding(axis, whole - x.size(at) * axis.stride, auto_pad(c) == "SAME_UPPER");
    }
    axis.after = axis.after - extra[i];
  }
  return transposed_convolution(x, c[1], c.optional(2), window, groups_of(c));
}

Results causal_convolution(Call& c) {
  const Value x = c.ranked(0, 3, 3);
  const op::WindowAxis axis{.size = fix(c.ranked(1, 3, 3).size(2)), .dilation = c.list("dilation", 1, 1)[0]};
  const Dim history = axis.span() - 1;
  const Value past = c.has(3) ? c[3] : broadcast_to(c.number(x.dtype(), 0), {x.size(0), x.size(1), history});
  const Value all = concat(std::array{past, x}, 2);
  const Value state = slice(all, 2, all.size(2) - history, history);
  if (x.size(2) == 0) return {x, state};
  const Value y = convolution(all, c[1], c.optional(2), {axis}, fix(x.size(1)));
  return {c.choice("activation", {"none", "silu", "swish"}) == "none" ? y : silu(y), state};
}

/// The spatial axes of a pool's input. As in ONNX Runtime, none may be empty.
Axes pooled_axes(const Call& c) {
  Axes axes = axis_range(2, c[0].rank());
  for (const int axis : axes) c.require_at_most(1, c[0].size(axis), "a spatial axis is empty");
  return axes;
}

Pooling pooling_of(const Call& c) {
  const Value x = c.ranked(0, 3, kMaxRank);
  Pooling pooling{window_over(c, x, c.list("kernel_shape", pooled_axes(c).size(), 0))};
  const bool ceil = c.flag("ceil_mode") && !auto_pad(c).starts_with("SAME") && auto_pad(c) != "VALID";
  for (int i = 0; i < x.rank() - 2; ++i) {
    const op::WindowAxis& axis = pooling.window[i];
    pooling.positions.push_back(pool_positions(x.size(i + 2), axis, ceil));
    // If the windows stop short of the end of an axis, the specification's padding is negative. ONNX Runtime and the
    // onnx package's reference then crop the front, each in its own way.
    const bool may_crop = auto_pad(c).starts_with("SAME") && axis.stride > axis.span() + 1;
    require<Unsupported>(!may_crop || c.at_most(mod(x.size(i + 2) - 1, axis.stride), axis.span()),
                         "Fusee does not support auto_pad where the windows leave out the last two elements of an "
                         "axis, since implementations differ on where they start; give pads instead");
  }
  return pooling;
}

Results pool_maxima(Call& c) {
  const Value x = c[0];
  const Maxima maxima = max_pool(x, pooling_of(c));
  const Shape plane(x.shape().begin() + 2, x.shape().end());
  Value index = maxima.indices;
  if (c.flag("storage_order")) {
    Axes reversed = axis_range(0, x.rank() - 2);
    std::ranges::reverse(reversed);
    const Value by_columns =
        permute(reshape(iota(c.builder(), numel(plane)), {plane.rbegin(), plane.rend()}), reversed);
    index = take(reshape(by_columns, {numel(plane)}), 0, index);
  }
  return {maxima.values,
          index + (positions(index, 0) * c.size(x.size(1)) + positions(index, 1)) * c.size(numel(plane))};
}

Value pool_averages(const Call& c) {
  Pooling pooling = pooling_of(c);
  const bool count_padding = c.flag("count_include_pad");
  if (std::ranges::count(pooling.window, 1, &op::WindowAxis::dilation) == std::ssize(pooling.window))
    return average_pool(c[0], pooling, count_padding);
  const Value sums = sum_pool(c[0], pooling);
  Shape counted(c[0].shape().begin() + 2, c[0].shape().end());
  for (size_t i = 0; count_padding && i < counted.size(); ++i) {
    // The specification defers to PyTorch, which has no dilation here. Its reference counts what hangs over the
    // padding, and ONNX Runtime does not.
    require<Unsupported>(c.same(pooling.positions[i], window_positions(counted[i], pooling.window[i])),
                         "Fusee does not support count_include_pad where ceil_mode lets a dilated window hang over "
                         "the padding, since implementations differ on its divisor");
    counted[i] += std::exchange(pooling.window[i].before, 0) + std::exchange(pooling.window[i].after, 0);
  }
  return sums / sum_pool(broadcast_to(c.number(sums.dtype(), 1), counted), pooling);
}

Value max_unpool(const Call& c) {
  const Value x = c.ranked(0, 3, kMaxRank);
  const Window window = given_window(c, c.list("kernel_shape", x.rank() - 2, 0));
  Shape shape = x.shape();
  for (size_t i = 0; i < window.size(); ++i)
    shape[i + 2] = (shape[i + 2] - 1) * window[i].stride + window[i].size - window[i].before - window[i].after;
  if (c.has(2)) shape = c.dims(2);
  const Value zeros = broadcast_to(c.number(x.dtype(), 0), {numel(shape)});
  return reshape(put(zeros, std::array{cast(c[1], DType::kI64)}, x, std::nullopt), shape);
}

Value columns_to_image(const Call& c) {
  const Value x = c.ranked(0, 3, 3);
  const Shape image = c.dims(1);
  const Window window = given_window(c, c.integers(2));
  const int rank = static_cast<int>(window.size());
  require(image.size() == window.size() && 2 * rank <= kMaxRank, "the image and the block differ in rank");
  Shape padded;
  for (int i = 0; i < rank; ++i) padded.push_back(image[i] + window[i].before + window[i].after);
  // [taps..., blocks...], of places in the padded image.
  Value place = c.size(0);
  Dim taps = 1;
  for (int i = 0; i < rank; ++i) {
    const Dim stride = dense_strides(padded)[i];
    place = place + along(iota(c.builder(), window[i].size, 0, stride * window[i].dilation), i, 2 * rank) +
            along(iota(c.builder(), window_positions(image[i], window[i]), 0, stride * window[i].stride), rank + i,
                  2 * rank);
    taps *= window[i].size;
  }
  Shape shape{x.size(0), floor_div(x.size(1), taps)};
  const Value columns = reshape(x, {numel(shape), place.type().numel()});
  const Value zeros = broadcast_to(c.number(x.dtype(), 0), {numel(shape), numel(padded)});
  shape.insert(shape.end(), padded.begin(), padded.end());
  Value result = reshape(
      put_along(zeros, 1, broadcast_to(reshape(place, {columns.size(1)}), columns.shape()), columns, ReduceKind::kSum),
      shape);
  for (int i = 0; i < rank; ++i) result = slice(result, i + 2, window[i].before, image[i]);
  return result;
}

Value local_response_norm(const Call& c) {
  const Value x = c.ranked(0, 2, kMaxRank);
  const int64_t size = c.list("size", 1, 0)[0];
  require<Unsupported>(size >= 1, "the size is not positive");
  const Pooling pooling{{{.size = size, .before = (size - 1) / 2, .after = size / 2}}, {x.size(1)}};
  const Value sums = move_axes(sum_pool(move_axes(x * x, 1, x.rank() - 1), pooling), x.rank() - 1, 1);
  return x * constant_power(sums * (c.real("alpha", 1e-4F) / static_cast<double>(size)) + c.real("bias", 1),
                            -c.real("beta", 0.75));
}

double order_of(const Call& c) { return static_cast<double>(c.integer("p", 2)); }

/// The window of a convolution, and x with the channels that its filters take.
std::pair<Window, Value> fitted(const Call& c, Value x, Value weight) {
  Window window = window_over(c, x, filter_sizes(c, x, weight));
  for (int i = 0; i < std::ssize(window); ++i)
    c.require_at_most(1, window_positions(x.size(i + 2), window[i]), "the filter is larger than the padded input");
  return {std::move(window), c.with_size(x, 1, weight.size(1) * groups_of(c))};
}

/// Samples x under each tap of each window, moved by its own offset, and multiplies the samples with the filter.
Value deformable_convolution(const Call& c) {
  const auto [window, x] = fitted(c, c[0], c[1]);
  const int spatial = static_cast<int>(window.size());
  const int64_t offset_groups = c.list("offset_group", 1, 1)[0];
  require(offset_groups >= 1, "the number of offset groups is not positive");
  c.require_same(mod(x.size(1), offset_groups), 0, "the offset groups do not divide the channels");
  const Shape taps(c[1].shape().begin() + 2, c[1].shape().end());
  Shape pixels;
  for (int i = 0; i < spatial; ++i) pixels.push_back(window_positions(x.size(i + 2), window[i]));
  // Each offset group is an image of its own. Coordinates are [images, taps, pixels].
  const Shape places{x.size(0) * offset_groups, numel(taps), numel(pixels)};
  const auto per_sample = [&](size_t input, int parts) {
    c.require_same(c[input].type().numel(), numel(places) * parts, "its offsets or its mask do not fit the result");
    return reshape(c[input], {places[0], places[1], parts, places[2]});
  };
  const Value offsets = per_sample(2, spatial);
  std::vector<std::vector<Tap>> axes;
  for (int i = 0; i < spatial; ++i) {
    const auto steps = [&](const Shape& shape, const Dim& start, int64_t step, int axis) {
      const Value all = broadcast_to(along(iota(c.builder(), shape[i], start, step), i, spatial), shape);
      return along(cast(reshape(all, {numel(shape)}), x.dtype()), axis, 3);
    };
    const Value at = steps(taps, 0, window[i].dilation, 1) + steps(pixels, -window[i].before, window[i].stride, 2) +
                     squeeze(slice(offsets, 2, i, 1), {2});
    const Value last = size_as(c.builder(), x.size(i + 2) - 1, x.dtype());
    const auto tap = [&](Value place, Value weight) {
      return Tap{index_within(place, last), weight, (place >= 0) & (place <= last)};
    };
    axes.push_back({tap(floor(at), 1 - (at - floor(at))), tap(floor(at) + 1, at - floor(at))});
  }
  const Value images = merge_axes(split_axis(x, 1, offset_groups, floor_div(x.size(1), offset_groups)), 0);
  Value samples = combine_corners(images, along(iota(c.builder(), places[0]), 0, 3), axes, add);
  if (c.has(4)) samples = samples * reshape(per_sample(4, 1), {places[0], places[1], places[2], 1});
  // As an image with channels [C, taps], the rest is a convolution of one tap.
  const Dim channels = x.size(1) * places[1];
  const Value columns = reshape(permute(samples, {0, 3, 1, 2}), {x.size(0), channels, places[2]});
  const Value filter = reshape(c[1], {c[1].size(0), c[1].size(1) * places[1], 1});
  pixels.insert(pixels.begin(), {x.size(0), c[1].size(0)});
  return reshape(convolution(columns, filter, c.optional(3), {{}}, groups_of(c)), pixels);
}

}  // namespace

Value convolve(const Call& c, Value x, Value weight, Value bias) {
  const auto [window, input] = fitted(c, x, weight);
  return convolution(input, weight, bias, window, groups_of(c));
}

Value convolve_codes(const Call& c, const Codes& x, const Codes& weight) {
  const auto [window, input] = fitted(c, x.values, weight.values);
  const int last = input.rank() - 1;
  const Value filter = move_axes(move_axes(weight.values, 1, last), 0, last);
  return move_axes(
      integer_convolution({move_axes(input, 1, last), scalar(x.zero)}, {filter, weight.zero}, {window, groups_of(c)}),
      last, 1);
}

Entries window_entries() {
  return {
      {"Conv", kWide, [](Call& c) { return convolve(c, c[0], c[1], c.optional(2)); }},
      {"ConvTranspose", kWide, convolve_transposed},
      {"DeformConv", kWide, deformable_convolution},
      {"CausalConvWithState", kWide, causal_convolution},
      {"MaxPool", kWide, pool_maxima},
      {"AveragePool", kWide, pool_averages},
      {"LpPool", kWide,
       [](Call& c) {
         return constant_power(sum_pool(constant_power(abs(c[0]), order_of(c)), pooling_of(c)), 1 / order_of(c));
       }},
      {"GlobalMaxPool", kWide, [](Call& c) { return amax(c[0], pooled_axes(c)); }},
      {"GlobalAveragePool", kWide, [](Call& c) { return mean(c[0], pooled_axes(c)); }},
      {"GlobalLpPool", kWide, [](Call& c) { return vector_norm(c[0], pooled_axes(c), order_of(c)); }},
      {"MaxUnpool", kPlain, max_unpool},
      {"Col2Im", kWide, columns_to_image},
      {"LRN", kWide, local_response_norm},
  };
}

}  // namespace fusee::onnx
