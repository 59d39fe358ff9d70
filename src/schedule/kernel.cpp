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

bool MatMulKernel::may_sum_in_pieces() const {
  return is_float(dtype) && !provably_le(depth * step_elements, op::kLongestSum);
}

bool MatMulKernel::packs_left() const {
  return taps == 1 && left_bounds.empty() && left_stride != 1 && !provably_le(left_stride, kLineBytes) &&
         stride_along(left.position, kRow) == Dim(1);
}

Dim MatMulKernel::left_tile_stride() const {
  // The last store of a tile is a whole vector.
  return (config.depth_block == 0 ? depth : config.depth_block) * config.tile.rows +
         std::bit_ceil<unsigned>(config.tile.rows);
}

bool MatMulKernel::widens(const Target& target) const {
  return step_elements > 1 && !target.has_dot_for(dtype) && !has_few_rows();
}

bool MatMulKernel::keeps_left_copy() const {
  constexpr int64_t kMostElements = int64_t{1} << 20;
  // Pieces would put the blocks of depth at uneven places.
  return !config.rows_first && column_blocks() != 1 && !may_sum_in_pieces() &&
         provably_le(depth, kMostElements / padded_rows());
}

Dim MatMulKernel::left_copy_steps() const {
  return config.depth_block == 0 ? round_up(depth, config.tile.unroll) : config.depth_block;
}

MatMulKernel::Scratch MatMulKernel::scratch() const {
  const int element = size_of(dtype);
  const Dim panel_depth = config.depth_block == 0 ? depth * taps : config.depth_block;
  const Dim copied_blocks = keeps_left_copy() && config.depth_block > 0 ? ceil_div(depth, config.depth_block) : 1;
  const int copied_words = step_elements > 1 ? 2 : 0;
  Regions regions;
  return {
      .sums = regions.take(padded_rows() * sums_stride() * element),
      .row_pointers = regions.take(Dim(taps) * padded_rows() * size_of(DType::kI64)),
      .left_tiles = regions.take(packs_left() ? left_tile_stride() * (padded_rows() / config.tile.rows) * element : 0),
      .panels = regions.take(packed ? 0 : panel_depth * tile_columns() * element),
      .left_copy = regions.take(copied_blocks * left_copy_steps() * (padded_rows() * copied_words * element)),
      .wide_panels = regions.take(step_elements == 1 ? 0 : 2 * panel_depth * tile_columns() * element),
      .zeros = regions.take(left_bounds.empty() ? 0 : depth * element),
      .totals = regions.take(may_sum_in_pieces() ? padded_rows() * sums_stride() * size_of(DType::kF64) : 0),
      .end = regions.end()};
}

int64_t WinogradKernel::planes() const { return Winograd(side).planes(); }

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

MatMulKernel ChainKernel::one_row_of(Part part) const {
  MatMulKernel row = *(this->*part);
  row.rows = part == &ChainKernel::before ? depthwise.horizontal.input : depthwise.horizontal.output;
  return row;
}

ChainKernel::Scratch ChainKernel::scratch() const {
  const DepthwiseKernel& k = depthwise;
  Regions regions;
  regions.take(max(max(before ? before->scratch().end : 0, after ? after->scratch().end : 0), k.scratch_bytes()));
  const Dim ring_stride = spread(k.horizontal.input * k.channels, k.dtype);
  return {.ring = regions.take(before ? k.vertical.window.span() * ring_stride * size_of(k.dtype) : 0),
          .ring_stride = ring_stride,
          .row = regions.take(after ? k.horizontal.output * k.channels * size_of(after->dtype) : 0),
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
      [](const ChainKernel& k) { return k.depthwise.images * k.depthwise.vertical.output; },
      [](const AttentionKernel& k) { return k.batches * k.query_blocks(); },
      [](const ScatterKernel& k) { return k.outer; },
      [](const SortKernel& k) { return k.rows; },
  };
  return std::visit(cases, body);
}

Dim Kernel::scratch_bytes() const {
  const auto cases = Overloaded{
      [&](const LoopKernel&) { return row_bytes; },
      [](const DepthwiseKernel& k) { return Dim(k.scratch_bytes()); },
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
      [](const ChainKernel&) { return "chain"; },
      [](const AttentionKernel&) { return "attention"; },
      [](const ScatterKernel&) { return "scatter"; },
      [](const SortKernel&) { return "sort"; },
  };
  return std::visit(cases, body);
}

void Kernel::for_each_buffer(const std::function<void(int&, Dim*)>& visit) {
  const auto in_memory = [&](int& buffer, Dim* position) {
    if (buffer != kHandedOn) visit(buffer, position);
  };
  const auto access = [&](Access& a) { in_memory(a.buffer, &a.position); };
  const auto formula = [&](Formula& f) {
    for (Expr& expr : f.exprs) {
      if (expr.kind == Expr::Kind::kLoad) visit(expr.buffer, &expr.position);
    }
  };
  const auto store = [&](Store& s) {
    formula(s.value);
    access(s.target);
  };
  const auto product = [&](MatMulKernel& k) {
    access(k.left);
    access(k.right.start);
    store(k.epilogue);
  };
  const auto convolution = [&](auto& k) {
    in_memory(k.input, nullptr);
    visit(k.weights, nullptr);
    store(k.epilogue);
  };
  const auto cases = Overloaded{
      [&](LoopKernel& k) {
        for (Stage& stage : k.stages) store(stage.store);
      },
      product,
      [&](WinogradKernel& k) {
        convolution(k);
        if (k.taps) visit(*k.taps, nullptr);
      },
      [&](DepthwiseKernel& k) { convolution(k); },
      [&](ChainKernel& k) {
        if (k.before) product(*k.before);
        convolution(k.depthwise);
        if (k.after) product(*k.after);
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
      [&](const ChainKernel& k) {
        if (k.before) visit(k.before->epilogue.value);
        visit(k.depthwise.epilogue.value);
        if (k.after) visit(k.after->epilogue.value);
      },
      [](const ScatterKernel&) {},
      [](const SortKernel&) {},
      [&](const auto& k) { visit(k.epilogue.value); },
  };
  std::visit(cases, body);
}

}  // namespace fusee
