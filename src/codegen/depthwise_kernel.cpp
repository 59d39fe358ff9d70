#include <map>

#include "codegen/kernels.h"
#include "codegen/loops.h"

namespace fusee::codegen {
namespace {

/// A pixel of an input row that a tile reads.
struct Source {
  Val offset;                                 ///< In elements, from the row's start.
  Val keep;                                   ///< Set if the pixel may be padding: all ones, or zero if it is.
  std::vector<std::pair<int, int64_t>> uses;  ///< (pixel of the tile, tap)
};

DType bits_of(DType dtype) { return dtype == DType::kF32 ? DType::kI32 : DType::kI64; }

/// The pixels under a tile that starts at output `first`, which is at most `last_first`. Each is loaded once.
std::vector<Source> find_sources(Scope& scope, const DepthwiseKernel& k, Val first, const Dim& last_first) {
  const op::WindowAxis& window = k.horizontal.window;
  std::map<int64_t, Source> by_distance;
  for (int pixel = 0; pixel < k.config.pixels; ++pixel) {
    for (int64_t tap = 0; tap < window.size; ++tap) {
      by_distance[pixel * window.stride + tap * window.dilation].uses.emplace_back(pixel, tap);
    }
  }
  const Val origin = first * window.stride - scope(window.before);
  std::vector<Source> sources;
  for (auto& [distance, source] : by_distance) {
    const Dim farthest = last_first * window.stride - window.before + distance;
    if (provably_le(window.before, distance) && provably_le(farthest + 1, k.horizontal.input)) {
      source.offset = origin * k.channels + distance * k.channels;
    } else {
      const Val x = origin + distance;
      const Val inside = (x >= 0) & (x < scope(k.horizontal.input));
      source.offset = select(inside, x, 0) * k.channels;
      source.keep = -convert(inside, bits_of(k.dtype));
    }
    sources.push_back(std::move(source));
  }
  return sources;
}

/// Adds one row of the filter, for one vector of channels.
Vals add_filter_row(const DepthwiseKernel& k, const std::vector<Source>& sources, Ptr row, Ptr filter,
                    const Lanes& lanes, Vals sums) {
  Vals weights;
  for (int64_t tap = 0; tap < k.horizontal.window.size; ++tap) {
    weights.push_back(load(filter + tap * k.channels, lanes.count, lanes.mask));
  }
  for (const Source& source : sources) {
    Val x = load(row + source.offset, lanes.count, lanes.mask);
    if (source.keep) x = bitcast(bitcast(x, source.keep.dtype) & source.keep, k.dtype);
    for (const auto& [pixel, tap] : source.uses) sums[pixel] = fma(x, weights[tap], sums[pixel]);
  }
  return sums;
}

}  // namespace

std::function<Ptr(Val)> rows_in_memory(Scope& scope, const DepthwiseKernel& k, Val row) {
  const Val row_elements = scope(k.horizontal.input * k.channels);
  const Ptr image = scope.buffer(k.input) + row / scope(k.vertical.output) * scope(k.vertical.input) * row_elements;
  return [=](Val y) { return image + y * row_elements; };
}

// A task is one row of the output, for a block of channels.
void emit_task(Scope& scope, const DepthwiseKernel& k, Val task) {
  const Val blocks = scope(k.channel_blocks());
  const Val row = task / blocks;
  emit_row(scope, k, row, task % blocks * k.config.channel_block, rows_in_memory(scope, k, row));
}

void emit_row(Scope& scope, const DepthwiseKernel& k, Val output_row, Val first_channel,
              const std::function<Ptr(Val)>& input_row) {
  Emitter& e = scope.emitter();
  const int pixels = k.config.pixels;
  const int64_t block = k.config.channel_block;
  const op::WindowAxis& vertical = k.vertical.window;
  const Columns channels{first_channel, min(first_channel + block, k.channels), k.channels};

  const Val height = scope(k.vertical.input);
  const Val width = scope(k.horizontal.output);
  const Val has_pixels = scope(k.horizontal.input) > 0;
  const Val top = output_row % scope(k.vertical.output) * vertical.stride - scope(vertical.before);
  const Ptr tile_sums = scope.scratch(0, k.dtype);

  // Where there is room, the last tile steps back over pixels that are done, so that none is past the row's end.
  const bool steps_back = provably_le(pixels, k.horizontal.output);
  const Dim last_first = k.horizontal.output - (steps_back ? pixels : 1);
  e.loop(0, width, pixels, [&](Val start) {
    Scope tile = scope;
    const Val first = min(start, tile(last_first));
    const std::vector<Source> sources = find_sources(tile, k, first, last_first);
    for_each_vector(tile, channels, e.lanes(k.dtype), [&](const Lanes& lanes) {
      const Vals zeros(pixels, e.constant(k.dtype, 0.0, lanes.count));
      const Vals sums = e.fold(0, vertical.size, 1, zeros, [&](Val tap, const Vals& so_far) {
        const Val y = top + tap * vertical.dilation;
        const auto add = [&] {
          const Ptr filter = tile.buffer(k.weights) + (tap * (k.horizontal.window.size * k.channels) + lanes.first);
          return add_filter_row(k, sources, input_row(y) + lanes.first, filter, lanes, so_far);
        };
        return e.branch((y >= 0) & (y < height) & has_pixels, add, [&] { return so_far; });
      });
      for (int pixel = 0; pixel < pixels; ++pixel)
        store(tile_sums + (lanes.first - first_channel) + pixel * block, sums[pixel]);
    });
    const Val done = steps_back ? e.index(pixels) : min(width - first, pixels);
    emit_epilogue(tile, k.epilogue, {tile_sums, e.index(block), output_row * width + first, done, channels});
  });
}

}  // namespace fusee::codegen
