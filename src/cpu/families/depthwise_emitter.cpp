// Emits the code of the kernels that depthwise.h describes.
#include <map>

#include "cpu/epilogue.h"
#include "cpu/families/depthwise.h"

namespace fusee::cpu {
namespace {

/// A pixel of an input row that a tile reads.
struct InputPixel {
  Val offset;                                 ///< In elements, from the row's start.
  Val keep;                                   ///< Only for a pixel that may be padding: zero if it is, else all ones.
  std::vector<std::pair<int, int64_t>> uses;  ///< (pixel of the tile, tap)
};

DType integer_of_same_size(DType dtype) { return dtype == DType::kF32 ? DType::kI32 : DType::kI64; }

/// The pixels under a tile that starts at output `first`, which is at most `last_first`. Each is loaded once.
std::vector<InputPixel> find_sources(Scope& scope, const DepthwiseKernel& k, Val first, const Dim& last_first) {
  const op::WindowAxis& window = k.horizontal.window;
  std::map<int64_t, InputPixel> by_distance;
  for (int pixel = 0; pixel < k.config.pixels; ++pixel) {
    for (int64_t tap = 0; tap < window.size; ++tap) {
      by_distance[pixel * window.stride + tap * window.dilation].uses.emplace_back(pixel, tap);
    }
  }
  const Val origin = first * window.stride - scope(window.before);
  std::vector<InputPixel> sources;
  for (auto& [distance, source] : by_distance) {
    const Dim farthest = last_first * window.stride - window.before + distance;
    if (provably_le(window.before, distance) && provably_le(farthest + 1, k.horizontal.input)) {
      source.offset = origin * k.channels + distance * k.channels;
    } else {
      const Val x = origin + distance;
      const Val inside = (x >= 0) & (x < scope(k.horizontal.input));
      source.offset = select(inside, x, 0) * k.channels;
      source.keep = -convert(inside, integer_of_same_size(k.dtype));
    }
    sources.push_back(std::move(source));
  }
  return sources;
}

/// The taps of a filter's column that are inside the image, and the place of the input row under the first.
struct Taps {
  Val begin;
  Val end;
  Val first_row;
  Val padded_rows;  ///< How many of the taps outside the image must be multiplied by zeros: all, or none.
};

/// Whether a whole row of the window may be padding. Every row is, if the image has a width of zero.
bool may_pad_rows(const DepthwiseKernel& k) {
  const auto pads = [](const ConvAxis& axis) { return axis.window.before != 0 || axis.window.after != 0; };
  return pads(k.vertical) || (pads(k.horizontal) && !provably_le(1, k.horizontal.input));
}

/// The sum over the window's rows that are padding. It is zero unless one of their weights is not finite.
Val sum_padded_rows(Scope& scope, const DepthwiseKernel& k, const Taps& taps, const Lanes& lanes) {
  Emitter& e = scope.emitter();
  const Val zeros = e.constant(k.dtype, 0.0, lanes.count);
  if (!taps.padded_rows) return zeros;
  const Ptr filter = scope.address(k.weights) + lanes.first;
  const int64_t width = k.horizontal.window.size;
  return e.fold(0, taps.padded_rows, 1, {zeros}, [&](Val i, Vals sum) {
    const Ptr row = filter + select(i < taps.begin, i, i + (taps.end - taps.begin)) * (width * k.channels);
    for (int64_t tap = 0; tap < width; ++tap) {
      sum[0] = fma(load(row + tap * k.channels, lanes.count, lanes.mask), 0.0, sum[0]);
    }
    return sum;
  })[0];
}

/// Whether the padded rows produce a NaN in any channel. This is tested once for each output row, so that the row's
/// tiles can usually skip the padded rows.
Val padded_rows_matter(Scope scope, const DepthwiseKernel& k, const Taps& taps, const Columns& channels) {
  Emitter& e = scope.emitter();
  const int width = e.lanes(k.dtype);
  const Val end = select(taps.padded_rows > 0, channels.end, channels.begin);
  const Vals total = e.fold(channels.begin, end, width, {e.constant(k.dtype, 0.0, width)}, [&](Val first, Vals sum) {
    const Val mask = k.channels % width == 0 ? Val() : e.first_lanes(min(end - first, width), width);
    sum[0] = sum[0] + sum_padded_rows(scope, k, taps, {first, width, mask});
    return sum;
  });
  return any(is_nan(total[0]));
}

Taps find_taps(Scope& scope, const DepthwiseKernel& k, Val output_row, const InputRows& input,
               const Columns& channels) {
  const op::WindowAxis& window = k.vertical.window;
  const Val top = output_row % scope(k.vertical.output) * window.stride - scope(window.before);
  const auto taps_above = [&](Val y) { return (max(y - top, 0) + (window.dilation - 1)) / window.dilation; };
  const Val begin = taps_above(scope.emitter().index(0));
  const Val end = select(scope(k.horizontal.input) > 0, min(taps_above(scope(k.vertical.input)), window.size), 0);
  Taps taps{begin, max(begin, end), input.offset(top + begin * window.dilation)};
  if (k.skips_padding || !may_pad_rows(k)) return taps;
  taps.padded_rows = window.size - (taps.end - taps.begin);
  taps.padded_rows = select(padded_rows_matter(scope, k, taps, channels), taps.padded_rows, 0);
  return taps;
}

/// Returns zero where the optional mask `keep` is zero, even if `x` is a NaN there, and `x` elsewhere.
Val masked(Val x, Val keep) { return keep ? bitcast(bitcast(x, keep.dtype) & keep, x.dtype) : x; }

/// The sums of a tile's pixels, for one vector of channels.
Vals sum_window(Scope& scope, const DepthwiseKernel& k, std::vector<InputPixel> sources, const Taps& taps,
                const InputRows& input, const Lanes& lanes) {
  Emitter& e = scope.emitter();
  for (InputPixel& source : sources) {
    if (source.keep) source.keep = splat(source.keep, lanes.count);
  }
  const Ptr rows = input.start + lanes.first;
  const Ptr filter = scope.address(k.weights) + lanes.first;
  const int64_t filter_row = k.horizontal.window.size * k.channels;
  // The loop carries the input row's offset as one more value after the sums.
  Vals state(k.config.pixels, sum_padded_rows(scope, k, taps, lanes));
  state.push_back(taps.first_row);
  state = e.fold(taps.begin * filter_row, taps.end * filter_row, filter_row, state, [&](Val first_weight, Vals sums) {
    Vals weights;
    for (int64_t tap = 0; tap < k.horizontal.window.size; ++tap) {
      weights.push_back(load(filter + first_weight + tap * k.channels, lanes.count, lanes.mask));
    }
    const Ptr row = rows + sums.back();
    for (const InputPixel& source : sources) {
      const Val x = masked(load(row + source.offset, lanes.count, lanes.mask), source.keep);
      for (const auto& [pixel, tap] : source.uses) {
        sums[pixel] = fma(x, k.skips_padding ? masked(weights[tap], source.keep) : weights[tap], sums[pixel]);
      }
    }
    const Val next = sums.back() + input.stride * k.vertical.window.dilation;
    const Val ring_size = input.stride * input.ring;
    sums.back() = input.ring == 0 ? next : select(next < ring_size, next, next - ring_size);
    return sums;
  });
  state.pop_back();
  return state;
}

}  // namespace

InputRows InputRows::in_memory(Scope& scope, const DepthwiseKernel& k, Val row) {
  const Val stride = scope(k.horizontal.input * k.channels);
  return {scope.address(k.input) + row / scope(k.vertical.output) * scope(k.vertical.input) * stride, stride};
}

void DepthwiseKernel::emit(Scope& scope, Val task) const {
  const Val blocks = scope(channel_blocks());
  const Val row = task / blocks;
  emit_row(scope, *this, row, task % blocks * config.channel_block, InputRows::in_memory(scope, *this, row));
}

void emit_row(Scope& scope, const DepthwiseKernel& k, Val row, Val first_channel, const InputRows& input) {
  Emitter& e = scope.emitter();
  const int pixels = k.config.pixels;
  const int64_t block = k.config.channel_block;
  const Columns channels{first_channel, first_channel + block_extent(scope, k.channels, first_channel, block),
                         k.channels};
  const Val width = scope(k.horizontal.output);
  const Taps taps = find_taps(scope, k, row, input, channels);
  const Ptr tile_sums = scope.scratch(0, k.dtype);

  // If the row is at least one tile wide, the last tile overlaps the one before it, so that no pixel is past the row's
  // end.
  const bool steps_back = provably_le(pixels, k.horizontal.output);
  const Dim last_first = k.horizontal.output - (steps_back ? pixels : 1);
  const bool from_registers = steps_back && k.channels % e.lanes(k.dtype) == 0 && is_short(k.epilogue);
  e.loop(0, width, pixels, [&](Val start) {
    Scope tile = scope;
    const Val first = min(start, tile(last_first));
    const Val first_pixel = row * width + first;
    const std::vector<InputPixel> sources = find_sources(tile, k, first, last_first);
    for_each_vector(tile, channels, e.lanes(k.dtype), [&](const Lanes& lanes) {
      const Vals sums = sum_window(tile, k, sources, taps, input, lanes);
      if (from_registers) return emit_epilogue(tile, k.epilogue, lanes, first_pixel, sums);
      for (int pixel = 0; pixel < pixels; ++pixel)
        store(tile_sums + (lanes.first - first_channel) + pixel * block, sums[pixel]);
    });
    if (from_registers) return;
    const Val done = steps_back ? e.index(pixels) : min(width - first, pixels);
    emit_epilogue(tile, k.epilogue, {tile_sums, e.index(block), first_pixel, done, channels});
  });
}

}  // namespace fusee::cpu
