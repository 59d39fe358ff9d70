#include "cpu/tile/packing.h"

#include <algorithm>

#include "graph/op.h"

namespace fusee::cpu {
namespace {

/// Shuffles within 128 bits are the cheap ones on every ISA.
constexpr int kShuffleBytes = 16;

/// Transposes each square of `side` lanes of `side` vectors, by rounds of interleaving.
Vals transpose_squares(Vals vectors) {
  const int side = static_cast<int>(vectors.size());
  const int lanes = vectors[0].lanes;
  for (int round = 1; round < side; round *= 2) {
    Vals next;
    for (int i = 0; i < side; ++i) {
      std::vector<int> picks(lanes);
      for (int lane = 0; lane < lanes; ++lane) {
        picks[lane] = lane / side * side + i % 2 * side / 2 + lane % side / 2 + lane % 2 * lanes;
      }
      next.push_back(pick_lanes(vectors[i / 2], vectors[i / 2 + side / 2], picks));
    }
    vectors = std::move(next);
  }
  return vectors;
}

/// Packs columns that are contiguous along depth. It takes a few at a time, since more would compete for registers and
/// cache sets.
void pack_transposed(Scope& scope, const Slab& slab, Val first_column, Ptr panel) {
  Emitter& e = scope.emitter();
  const int width = panel_width(panel.dtype);
  const int side = kShuffleBytes / size_of(panel.dtype);
  const int lanes = std::min(e.lanes(panel.dtype), 2 * side);
  const Val stride = scope(slab.column_stride);
  const Val last_column = scope(slab.columns - 1);
  const bool whole = mod(slab.columns, width) == 0;
  e.loop(0, width, lanes, [&](Val group) {
    const Ptr origin = slab.start + (first_column + group) * stride;
    std::vector<Ptr> columns;
    for (int i = 0; i < lanes; ++i) {
      const Ptr column = whole ? origin + stride * i : slab.start + min(first_column + group + i, last_column) * stride;
      columns.push_back(column.as(panel.dtype));
    }
    const Val squares_end = slab.depth - slab.depth % side;
    e.loop(0, squares_end, side, [&](Val d) {
      Vals square;
      for (int i = 0; i < side; ++i) {
        const Val low = load(columns[i] + d, side);
        square.push_back(lanes == side ? low : join(low, load(columns[i + side] + d, side)));
      }
      square = transpose_squares(square);
      for (int i = 0; i < side; ++i) store(panel + group + d * width + i * width, square[i]);
    });
    e.loop(squares_end, slab.depth, 1, [&](Val d) {
      for (int i = 0; i < lanes; ++i) store(panel + group + d * width + i, load(columns[i] + d));
    });
  });
}

void pack_lines(Scope& scope, const Slab& slab, Val first_column, Ptr panel) {
  Emitter& e = scope.emitter();
  const int width = panel_width(panel.dtype);
  const Val depth_stride = scope(slab.depth_stride);
  const Val column_stride = scope(slab.column_stride);
  const Val left = scope(slab.columns) - first_column;
  const Ptr origin = slab.start + first_column * column_stride;
  const int step = op::step_elements(origin.dtype);
  const auto copy = [&](Val mask) {
    const auto read = [&](Ptr line) {
      return slab.column_stride == 1 ? load(line, width, mask)
                                     : gather(line, e.lane_numbers(DType::kI64, width) * column_stride, mask);
    };
    const auto read_words = [&](Ptr line) {
      const DType bits = step == 2 ? DType::kU16 : DType::kU8;
      Val words = e.constant(DType::kU32, int64_t{0}, width);
      for (int i = 0; i < step; ++i) {
        words = words | (convert(read((line + depth_stride * i).as(bits)), DType::kU32) << (i * 32 / step));
      }
      return bitcast(words, panel.dtype);
    };
    e.loop(0, slab.depth, 1, [&](Val d) {
      const Ptr line = origin + d * step * depth_stride;
      store(panel + d * width, step == 1 ? read(line) : read_words(line));
    });
    return Vals();
  };
  if (mod(slab.columns, width) == 0) {
    copy({});
  } else {
    e.branch(left >= width, [&] { return copy({}); }, [&] { return copy(e.first_lanes(left, width)); });
  }
}

}  // namespace

Val within_panels(Scope& scope, Val column, const Dim& columns, DType dtype) {
  const int width = panel_width(dtype);
  return min(column, scope(floor_div(columns - 1, width) * width));
}

void pack_panels(Scope& scope, const Slab& slab, int count, Ptr target, Val panel_elements) {
  const int width = panel_width(target.dtype);
  const auto pack = slab.depth_stride == 1 && slab.column_stride != 1 ? pack_transposed : pack_lines;
  scope.emitter().loop(0, count, 1, [&](Val p) {
    Scope inner = scope;
    pack(inner, slab, within_panels(inner, slab.first_column + p * width, slab.columns, target.dtype),
         target + p * panel_elements);
  });
}

void pack_panels(Scope& scope, const ListedSlab& slab, int count, Ptr target, Val panel_elements) {
  constexpr int kStepsAhead = 12;
  Emitter& e = scope.emitter();
  const int width = panel_width(target.dtype);
  e.loop(0, count, 1, [&](Val p) {
    Scope inner = scope;
    const Val first = within_panels(inner, slab.first_column + p * width, slab.columns, target.dtype);
    const Val left = min(inner(slab.columns) - first, width);
    const Val exist = e.first_lanes(left, width);
    inner.bind(Lanes{first, width, exist});
    const Val offsets = splat(inner(slab.column_offset), width);
    const Val lowest = lane(offsets, 0);
    const auto copy = [&](const std::function<Val(Ptr step)>& read) {
      e.loop(0, slab.depth, 1, [&](Val d) {
        prefetch(slab.start + lowest + load(slab.depth_offsets + min(d + kStepsAhead, slab.depth - 1)));
        store(target + (p * panel_elements + d * width), read(slab.start + load(slab.depth_offsets + d)));
      });
      return Vals();
    };
    const Val are_apart = any(exist & not_equal(offsets, lowest + e.lane_numbers(DType::kI64, width)));
    e.branch(
        are_apart, [&] { return copy([&](Ptr step) { return gather(step, offsets, exist); }); },
        [&] {
          return copy(
              [&](Ptr step) { return load(step + lowest, width, mod(slab.columns, width) == 0 ? Val() : exist); });
        });
  });
}

void widen_panel(Ptr panel, Val steps, Ptr target, Encoding encoding) {
  const int width = panel_width(panel.dtype);
  panel.emitter->loop(0, steps * width, width, [&](Val first) {
    const std::array<Val, 2> wide = widen_step(load(panel + first, width), encoding, Side::kRight);
    for (int half = 0; half < 2; ++half) store(target + first * 2 + half * width, wide[half]);
  });
}

}  // namespace fusee::cpu
