// Emits the code of the kernels that winograd.h describes.
#include "cpu/epilogue.h"
#include "cpu/families/winograd.h"
#include "cpu/tile/packing.h"
#include "cpu/tile/tile.h"
#include "cpu/winograd_transform.h"

namespace fusee::cpu {
namespace {

/// The transforms mix a patch's pixels, so an infinity or NaN in one pixel corrupts all of them, and so does the
/// rounding error of a result this large. The square of this bound is still finite.
constexpr double kHuge = 0x1p63;

/// x[i + 2] - root^2 x[i]. As a polynomial in the shift, that vanishes at the root and at its negative.
Vals without_root(const Vals& x, double root) {
  Vals result;
  for (size_t i = 0; i + 2 < x.size(); ++i) result.push_back(fma(x[i], -root * root, x[i + 2]));
  return result;
}

/// The input's transform along one axis. A point's coefficients are those of the polynomial that vanishes at all the
/// other finite points, and what they have in common is done once.
Vals transformed_input(const Winograd& winograd, const Vals& x) {
  Vals result(1);
  Vals rest;
  for (const double root : winograd.roots()) {
    rest = x;
    for (const double other : winograd.roots()) {
      if (other != root) rest = without_root(rest, other);
    }
    result.insert(result.end(), {fma(rest[1], root, rest[2]), fma(rest[1], -root, rest[2])});
  }
  const Vals ends = without_root(rest, winograd.roots().back());
  result[0] = ends[0];
  result.push_back(ends[1]);
  return result;
}

/// From the sums at the points to the pixels, along one axis: pixel i is their sum, each times its point to the power
/// i.
Vals transformed_sums(const Winograd& winograd, const Vals& x) {
  Vals result(winograd.side());
  result.front() = x.front();
  result.back() = x.back();
  auto point = x.begin() + 1;
  for (const double root : winograd.roots()) {
    const Vals by_parity{point[0] + point[1], point[0] - point[1]};
    double power = 1;
    for (int pixel = 0; pixel < winograd.side(); ++pixel, power *= root) {
      const Val term = by_parity[pixel % 2];
      result[pixel] = result[pixel] ? fma(term, power, result[pixel]) : term * power;
    }
    point += 2;
  }
  return result;
}

/// Emits one task: a block of patches and columns.
///
///   for each patch: transform its input, along one axis and then in place along the other
///   for each plane: multiply the patches by the plane's weights
///   for each patch: transform its sums in place, sum it directly if a result is huge, and run the epilogue
class WinogradTask {
 public:
  WinogradTask(Scope& scope, const WinogradKernel& kernel, Val task) : e_(scope.emitter()), scope_(scope), k_(kernel) {
    const Val blocks = scope_(k_.column_blocks());
    first_patch_ = task / blocks * config_.row_block;
    first_column_ = task % blocks * config_.column_block;
    next_task_column_ = (task + 1) % blocks * config_.column_block;
    rows_ = block_extent(scope_, k_.rows(), first_patch_, config_.row_block);
    end_column_ = first_column_ + block_extent(scope_, k_.columns, first_column_, config_.column_block);
  }

  void emit() {
    e_.loop(0, depth_, width_, [&](Val d) { store(zeros_ + d, e_.constant(k_.dtype, 0.0, width_)); });
    e_.loop(0, rows_, 1, [&](Val row) { read_patch(row); });
    e_.loop(0, k_.planes(), 1, [&](Val plane) {
      e_.loop(first_column_, end_column_, k_.tile_columns(), [&](Val column) { multiply(plane, column); });
    });
    e_.loop(0, rows_, 1, [&](Val row) { write_patch(row); });
  }

 private:
  struct Planes {
    Ptr start;
    Val row_stride;
    Val plane_stride;

    Ptr at(Val plane, Val row) const { return start + (plane * plane_stride + row * row_stride); }
  };

  /// A patch's first pixel in the output.
  struct Corner {
    Val image;
    Val y;
    Val x;
  };

  using Transform = Vals (*)(const Winograd&, const Vals&);

  Planes bind(const WinogradKernel::Planes& planes) {
    return {scope_.scratch(planes.start, k_.dtype), scope_(planes.row_stride), scope_(planes.plane_stride)};
  }

  Corner corner_of(Scope& scope, Val row) const {
    const Val across = scope(ceil_div(k_.horizontal.output, k_.side));
    const Val down = scope(ceil_div(k_.vertical.output, k_.side));
    const Val patch = first_patch_ + row;
    const Val band = patch / across;
    return {band / down, band % down * k_.side, patch % across * k_.side};
  }

  /// Along one axis, whose points are `stride` apart, for one vector of elements. Returns what it stores.
  Vals transform_vector(Transform transform, Ptr start, Val stride) const {
    Vals x;
    for (int point = 0; point < points_; ++point) x.push_back(load(start + stride * point, lanes_));
    x = transform(winograd_, x);
    for (size_t point = 0; point < x.size(); ++point) store(start + stride * point, x[point]);
    return x;
  }

  /// Runs transform_vector() over `count` elements.
  void transform_in_place(Transform transform, Ptr start, Val stride, Val count) {
    e_.loop(0, count, lanes_, [&](Val i) { transform_vector(transform, start + i, stride); });
  }

  void read_patch(Val row) {
    Scope scope = scope_;
    const Corner corner = corner_of(scope, row);
    const Val height = scope(k_.vertical.input);
    const Val width = scope(k_.horizontal.input);
    const Val top = corner.y - scope(k_.vertical.window.before);
    const Val left = corner.x - scope(k_.horizontal.window.before);
    e_.loop(0, points_, 1, [&](Val i) {
      Scope inner = scope;
      const Val y = top + i;
      const Val row_inside = (y >= 0) & (y < height);
      const Ptr start = inner.address(k_.input) + ((corner.image * height + y) * width + left) * depth_;
      std::vector<Ptr> pixels;
      for (int j = 0; j < points_; ++j) {
        pixels.push_back(select(row_inside & (left + j >= 0) & (left + j < width), start + depth_ * j, zeros_));
      }
      const Ptr target = inputs_.at(i * points_, row);
      // Whole vectors are stored even in the tail, for the other axis to read.
      const auto transform = [&](Val first, Val mask) {
        Vals x;
        for (const Ptr& pixel : pixels) x.push_back(load(pixel + first, lanes_, mask));
        x = transformed_input(winograd_, x);
        for (int j = 0; j < points_; ++j) store(target + first + inputs_.plane_stride * j, x[j]);
      };
      const Val whole = inner(floor_div(k_.depth, lanes_) * lanes_);
      e_.loop(0, whole, lanes_, [&](Val first) { transform(first, {}); });
      e_.when(whole < depth_, [&] { transform(whole, e_.first_lanes(depth_ - whole, lanes_)); });
    });
    e_.loop(0, points_, 1, [&](Val j) {
      transform_in_place(transformed_input, inputs_.at(j, row), inputs_.plane_stride * points_, depth_);
    });
  }

  Ptr panel(Scope& scope, const Access& weights, Val plane, Val column) const {
    return scope.address(weights) + (plane * scope(round_up(k_.columns, width_)) + column) * depth_;
  }

  void multiply(Val plane, Val column) {
    Scope scope = scope_;
    std::vector<Ptr> panels;
    for (int p = 0; p < config_.tile.panels; ++p) {
      panels.push_back(
          panel(scope, k_.weights, plane, within_panels(scope, column + p * width_, k_.columns, k_.dtype)));
    }

    const Val next_column = column + k_.tile_columns();
    const Ptr next = select(next_column < end_column_, panel(scope, k_.weights, plane, next_column),
                            select(plane + 1 < k_.planes(), panel(scope, k_.weights, plane + 1, first_column_),
                                   panel(scope, k_.weights, e_.index(0), next_task_column_)));
    const Lookahead lookahead(config_.tile, rows_, k_.rows(), config_.row_block, [&](Val line) {
      for (int p = 0; p < config_.tile.panels; ++p) prefetch(next + line * width_ + depth_ * (p * width_));
    });

    const auto runs_of = [&](const TileRows& tile) {
      Run run{.row_stride = e_.index(1),
              .panels = panels,
              .panel_stride = e_.index(width_),
              .depth = depth_,
              .unrolls_evenly = mod(k_.depth, config_.tile.unroll) == 0};
      for (int r = 0; r < tile.height; ++r) run.rows.push_back(inputs_.at(plane, min(tile.first + r, rows_ - 1)));
      return [run](Val /*tap*/) { return run; };
    };
    multiply_tiles({.tile = config_.tile,
                    .rows = rows_,
                    .runs_of = runs_of,
                    .sums_at = [&](Val row) { return sums_.at(plane, row) + (column - first_column_); },
                    .sums_stride = sums_.row_stride,
                    .lookahead = &lookahead,
                    .steps = depth_});
  }

  /// Turns the sums of a patch into the results of its first `height` rows. Pixel (i, j) is then in the plane of point
  /// (i, j). Returns whether any may be huge or not finite.
  Val transform_sums(Val row, Val height) {
    const Val count = end_column_ - first_column_;
    e_.loop(0, points_, 1, [&](Val j) {
      transform_in_place(transformed_sums, sums_.at(j, row), sums_.plane_stride * points_, count);
    });
    const Vals squares = e_.fold(0, height, 1, {e_.constant(k_.dtype, 0.0, lanes_)}, [&](Val i, const Vals& above) {
      const Ptr sums = sums_.at(i * points_, row);
      return e_.fold(0, count, lanes_, above, [&](Val column, const Vals& so_far) {
        // A separate partial sum, so that an iteration waits for only one add of the previous iteration.
        Val own;
        for (const Val x : transform_vector(transformed_sums, sums + column, sums_.plane_stride)) {
          own = own ? fma(x, x, own) : x * x;
        }
        return Vals{so_far[0] + own};
      });
    });
    return any(~(squares[0] < kHuge * kHuge));
  }

  /// The results of row `i` of a patch by the direct sum, for the vector that starts at `column`.
  Vals sum_directly(Scope scope, const Corner& corner, Val i, Val column) const {
    constexpr int kTaps = Winograd::kTaps;
    const Val height = scope(k_.vertical.input);
    const Val width = scope(k_.horizontal.input);
    const Val top = corner.y + i - scope(k_.vertical.window.before);
    const Val left = corner.x - scope(k_.horizontal.window.before);
    const Vals zeros(k_.side, e_.constant(k_.dtype, 0.0, lanes_));
    return e_.fold(0, kTaps * kTaps, 1, zeros, [&](Val tap, const Vals& before) {
      Scope inner = scope;
      const Ptr weights = panel(inner, k_.taps, tap, column & -width_) + (column & (width_ - 1));
      const Val y = top + tap / kTaps;
      Vals inside;
      std::vector<Ptr> pixels;
      for (int j = 0; j < k_.side; ++j) {
        const Val x = left + tap % kTaps + j;
        inside.push_back((y >= 0) & (y < height) & (x >= 0) & (x < width));
        const Ptr pixel = inner.address(k_.input) + ((corner.image * height + y) * width + x) * depth_;
        pixels.push_back(select(inside[j], pixel, zeros_));
      }
      Vals after = e_.fold(0, depth_, 1, before, [&](Val d, Vals sums) {
        const Val weight = load(weights + d * width_, lanes_);
        for (int j = 0; j < k_.side; ++j) sums[j] = fma(load(pixels[j] + d), weight, sums[j]);
        return sums;
      });
      for (int j = 0; k_.skips_padding && j < k_.side; ++j) after[j] = select(inside[j], after[j], before[j]);
      return after;
    });
  }

  /// Replaces the whole patch by direct sums in each column that has a huge or non-finite result. Each column is
  /// decided alone, so the results do not depend on the config.
  void recompute_huge_columns(const Scope& scope, const Corner& corner, Val row, Val height) {
    e_.loop(0, end_column_ - first_column_, lanes_, [&](Val column) {
      const auto result = [&](Val i, int j) { return sums_.at(i * points_ + j, row) + column; };
      const Val sound = e_.fold(0, height, 1, {e_.constant(DType::kBool, int64_t{1}, lanes_)}, [&](Val i, Vals all) {
        for (int j = 0; j < k_.side; ++j) all[0] = all[0] & (abs(load(result(i, j), lanes_)) < kHuge);
        return all;
      })[0];
      e_.loop(0, select(any(~sound), height, 0), 1, [&](Val i) {
        const Vals direct = sum_directly(scope, corner, i, first_column_ + column);
        for (int j = 0; j < k_.side; ++j) store(result(i, j), select(sound, load(result(i, j), lanes_), direct[j]));
      });
    });
  }

  void write_patch(Val row) {
    Scope scope = scope_;
    const Corner corner = corner_of(scope, row);
    const Val height = scope(k_.vertical.output);
    const Val width = scope(k_.horizontal.output);
    const Val patch_height = min(height - corner.y, k_.side);
    const Val suspect = transform_sums(row, patch_height);
    const auto repair = [&] { recompute_huge_columns(scope, corner, row, patch_height); };
    e_.when(suspect, repair, Emitter::Odds::kRarely);
    e_.loop(0, patch_height, 1, [&](Val i) {
      const Val first_pixel = (corner.image * height + corner.y + i) * width + corner.x;
      emit_epilogue(scope, k_.epilogue,
                    {sums_.at(i * points_, row),
                     sums_.plane_stride,
                     first_pixel,
                     min(width - corner.x, k_.side),
                     {first_column_, end_column_, k_.columns}});
    });
  }

  Emitter& e_;
  Scope& scope_;
  const WinogradKernel& k_;
  const Tiling& config_ = k_.config;
  const WinogradKernel::Scratch layout_ = k_.scratch();
  const Winograd winograd_{k_.side};
  const int points_ = winograd_.points();
  const int width_ = panel_width(k_.dtype);
  const int lanes_ = e_.lanes(k_.dtype);
  const Val depth_ = scope_(k_.depth);
  const Planes inputs_ = bind(layout_.inputs);
  const Planes sums_ = bind(layout_.sums);
  const Ptr zeros_ = scope_.scratch(layout_.zeros, k_.dtype);
  Val first_patch_;
  Val rows_;
  Val first_column_;
  Val end_column_;
  Val next_task_column_;
};

}  // namespace

void WinogradKernel::emit(Scope& scope, Val task) const { WinogradTask(scope, *this, task).emit(); }

}  // namespace fusee::cpu
