#include "schedule/kernel.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "graph/winograd.h"
#include "shape/integer.h"
#include "support/overloaded.h"

namespace fusee {
namespace {

constexpr int64_t kLineBytes = 64;

/// Hands out consecutive regions that start on cache lines.
class Regions {
 public:
  Dim take(const Dim& bytes) { return std::exchange(end_, end_ + round_up(bytes, kLineBytes)); }
  const Dim& end() const { return end_; }

 private:
  Dim end_ = 0;
};

/// An odd number of cache lines, so that the rows of a column do not fight over one cache set.
Dim spread(const Dim& columns, DType dtype) {
  const int64_t line = op::panel_width(dtype);
  return (floor_div(ceil_div(columns, line), 2) * 2 + 1) * line;
}

}  // namespace

int64_t MatMulKernel::padded_rows() const { return round_up_to(config.row_block, config.tile.rows); }
int64_t MatMulKernel::sums_stride() const { return spread(config.column_block, dtype).constant(); }

bool MatMulKernel::packs_left() const {
  return taps == 1 && left_bounds.empty() && left_stride != 1 && !provably_le(left_stride, kLineBytes) &&
         stride_along(left.position, kRow) == Dim(1);
}

Dim MatMulKernel::left_tile_stride() const {
  // The last store of a tile is a whole vector.
  return (config.depth_block == 0 ? depth : config.depth_block) * config.tile.rows +
         std::bit_ceil<unsigned>(config.tile.rows);
}

MatMulKernel::Scratch MatMulKernel::scratch() const {
  const int element = size_of(dtype);
  const Dim panel_depth = config.depth_block == 0 ? depth * taps : config.depth_block;
  Regions regions;
  return {
      .sums = regions.take(padded_rows() * sums_stride() * element),
      .row_pointers = regions.take(Dim(taps) * padded_rows() * size_of(DType::kI64)),
      .left_tiles = regions.take(packs_left() ? left_tile_stride() * (padded_rows() / config.tile.rows) * element : 0),
      .panels = regions.take(packed ? 0 : panel_depth * tile_columns() * element),
      .zeros = regions.take(left_bounds.empty() ? 0 : depth * element),
      .end = regions.end()};
}

int64_t WinogradKernel::planes() const {
  const int64_t points = Winograd(side).points();
  return points * points;
}

WinogradKernel::Scratch WinogradKernel::scratch() const {
  Regions regions;
  const auto take = [&](const Dim& elements) {
    const Dim row_stride = spread(elements, dtype);
    const Dim plane_stride = spread(row_stride * round_up_to(config.row_block, config.tile.rows), dtype);
    return Planes{regions.take(plane_stride * planes() * size_of(dtype)), row_stride, plane_stride};
  };
  return {.inputs = take(depth),
          .sums = take(config.column_block),
          .zeros = regions.take(depth * size_of(dtype)),
          .end = regions.end()};
}

int64_t AttentionKernel::padded_rows() const { return round_up_to(config.query_block, config.tile.rows); }

int64_t AttentionKernel::scores_stride() const {
  return spread(round_up_to(keys.is_constant() ? std::min(keys.constant(), kKeyBlock) : kKeyBlock, tile_columns()),
                dtype)
      .constant();
}

AttentionKernel::Scratch AttentionKernel::scratch() const {
  const int element = size_of(dtype);
  Regions regions;
  return {.scores = regions.take(padded_rows() * scores_stride() * element),
          .sums = regions.take(padded_rows() * sums_stride() * element),
          .maxima = regions.take(padded_rows() * element),
          .totals = regions.take(padded_rows() * element),
          .panels = regions.take(max(depth, kKeyBlock) * tile_columns() * element),
          .end = regions.end()};
}

Dim Kernel::tasks() const {
  const auto cases = Overloaded{
      [](const LoopKernel& k) { return k.rows * k.column_blocks(); },
      [](const MatMulKernel& k) { return k.batches * k.row_blocks() * k.column_blocks(); },
      [](const WinogradKernel& k) { return k.row_blocks() * k.column_blocks(); },
      [](const DepthwiseKernel& k) { return k.images * k.vertical.output * k.channel_blocks(); },
      [](const AttentionKernel& k) { return k.batches * k.query_blocks(); },
      [](const ScatterKernel& k) { return k.outer; },
      [](const SortKernel& k) { return k.rows; },
  };
  return std::visit(cases, body);
}

Dim Kernel::scratch_bytes() const {
  const auto cases = Overloaded{
      [&](const LoopKernel&) { return row_bytes; },
      [](const DepthwiseKernel& k) { return Dim(k.config.pixels * k.config.channel_block * size_of(k.dtype)); },
      [](const ScatterKernel&) { return Dim(0); },
      [](const SortKernel& k) { return k.length * size_of(DType::kI64); },
      [](const auto& k) { return k.scratch().end; },
  };
  return std::visit(cases, body);
}

std::string_view Kernel::family() const {
  const auto cases = Overloaded{
      [](const LoopKernel& k) {
        if (k.stages[0].kind == Stage::Kind::kScan) return "scan";
        return std::ranges::count(k.stages, Stage::Kind::kReduce, &Stage::kind) > 0 ? "reduce" : "map";
      },
      [](const MatMulKernel& k) { return k.taps > 1 ? "conv" : "matmul"; },
      [](const WinogradKernel&) { return "winograd"; },
      [](const DepthwiseKernel&) { return "depthwise"; },
      [](const AttentionKernel&) { return "attention"; },
      [](const ScatterKernel&) { return "scatter"; },
      [](const SortKernel&) { return "sort"; },
  };
  return std::visit(cases, body);
}

void Kernel::for_each_buffer(const std::function<void(int&, Dim*)>& visit) {
  const auto access = [&](Access& a) { visit(a.buffer, &a.position); };
  const auto formula = [&](Formula& f) {
    for (Expr& expr : f.exprs) {
      if (expr.kind == Expr::Kind::kLoad) visit(expr.buffer, &expr.position);
    }
  };
  const auto store = [&](Store& s) {
    formula(s.value);
    access(s.target);
  };
  const auto cases = Overloaded{
      [&](LoopKernel& k) {
        for (Stage& stage : k.stages) store(stage.store);
      },
      [&](MatMulKernel& k) {
        access(k.left);
        access(k.right.start);
        store(k.epilogue);
      },
      [&]<class Convolution>(Convolution& k)
        requires requires { k.weights; }
      {
        visit(k.input, nullptr);
        visit(k.weights, nullptr);
        store(k.epilogue);
      },
      [&](AttentionKernel& k) {
        for (Access* operand : {&k.query, &k.key.start, &k.value.start}) access(*operand);
        if (k.mask) formula(*k.mask);
        store(k.result);
      },
      [&](ScatterKernel& k) {
        for (int* buffer : {&k.base, &k.index, &k.updates, &k.target}) visit(*buffer, nullptr);
      },
      [&](SortKernel& k) {
        for (int* buffer : {&k.source, &k.target}) visit(*buffer, nullptr);
      },
      };
  std::visit(cases, body);
}

void Kernel::for_each_formula(const std::function<void(const Formula&)>& visit) const {
  const auto cases = Overloaded{
      [&](const LoopKernel& k) {
        for (const Stage& stage : k.stages) visit(stage.store.value);
      },
      [&](const AttentionKernel& k) {
        if (k.mask) visit(*k.mask);
        visit(k.result.value);
      },
      [](const ScatterKernel&) {},
      [](const SortKernel&) {},
      [&](const auto& k) { visit(k.epilogue.value); },
  };
  std::visit(cases, body);
}

}  // namespace fusee
