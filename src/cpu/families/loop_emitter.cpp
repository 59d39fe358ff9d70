// Emits the code of the kernels that loop.h describes.
#include <algorithm>
#include <bit>
#include <numeric>

#include "codegen/evaluator.h"
#include "codegen/loops.h"
#include "cpu/families/loop.h"

namespace fusee::cpu {
namespace {

using codegen::Columns;
using codegen::Evaluator;

/// `ahead` are rows to prefetch, in step with the columns.
void emit_map(Evaluator& row, const Stage& stage, const Columns& columns, int width, std::span<const Ptr> ahead) {
  const Access& target = stage.store.target;
  const Ptr base = row.scope().buffer(target.buffer);
  row.scope().hoist(target.position);
  for_each_vector(row.scope(), columns, width, [&](const Lanes& lanes) {
    for (const Ptr& start : ahead) {
      for (int lane = 0; lane < lanes.count; lane += panel_width(start.dtype)) prefetch(start + lanes.first + lane);
    }
    Evaluator vector = row.with(lanes);
    vector.scope().write(base, target.position, vector.result());
  });
}

void emit_scan(Evaluator& row, const Stage& stage, const Columns& columns, int width) {
  Emitter& e = row.scope().emitter();
  const Access& target = stage.store.target;
  const Ptr base = row.scope().buffer(target.buffer);
  const DType wide = is_float(base.dtype) ? DType::kF64 : base.dtype;
  const Val depth = row.scope()(stage.depth);
  for_each_vector(row.scope(), columns, width, [&](const Lanes& lanes) {
    const Evaluator vector = row.with(lanes);
    e.fold(0, depth, 1, {e.constant(wide, identity(stage.reduction, wide), lanes.count)},
           [&](Val i, const Vals& so_far) {
             Evaluator step = vector.with(kDepth, i);
             const Val running = combine(stage.reduction, so_far[0], convert(step.result(), wide));
             step.scope().write(base, target.position, convert(running, base.dtype));
             return Vals{running};
           });
  });
}

/// Column c goes to partial result c % width, so the width fixes the order of the sum, and may depend only on the ISA
/// and the dtype. A short row uses fewer lanes, which drops only partial results that would hold the identity.
void emit_reduce(Evaluator& row, const Stage& stage) {
  constexpr int kRegisters = 4;
  Scope& scope = row.scope();
  Emitter& e = scope.emitter();
  const DType dtype = stage.store.value.dtype();
  int width = kRegisters * e.target().vector_bytes / std::max(size_of(dtype), 4);
  if (provably_le(stage.columns, width) && stage.columns.is_constant()) {
    width = static_cast<int>(std::bit_ceil<uint64_t>(stage.columns.constant()));
  }

  const Dim vectors = floor_div(stage.columns, width);
  Val partial = accumulate(scope, stage.reduction, dtype, width, vectors,
                           [&](Val i) { return row.with({i * width, width}).result(); });
  const Val whole = scope(vectors) * width;
  if (const Lanes tail = tail_lanes(scope, whole, stage.columns, width); tail.count > 0) {
    const auto with_tail = [&] {
      const Val neutral = e.constant(dtype, identity(stage.reduction, dtype), tail.count);
      Val value = splat(row.with(tail).result(), tail.count);
      if (tail.mask) value = select(tail.mask, value, neutral);
      std::vector<int> picks(width, tail.count);
      std::iota(picks.begin(), picks.begin() + tail.count, 0);
      return Vals{combine(stage.reduction, partial, pick_lanes(value, neutral, picks))};
    };
    partial = e.branch(whole < scope(stage.columns), with_tail, [&] { return Vals{partial}; })[0];
  }
  store(scope.address(stage.store.target),
        fold_lanes(partial, [&](Val a, Val b) { return combine(stage.reduction, a, b); }));
}

}  // namespace

void LoopKernel::emit(Scope& scope, Val task) const {
  Emitter& e = scope.emitter();
  const int64_t block = config.column_block;
  const Val blocks = scope(column_blocks());
  const Val row_index = loops.rows == 1 ? e.index(0) : task / blocks;
  const RowStreams streams = config.prefetch ? row_streams(loops) : RowStreams();
  std::vector<Ptr> next_row;
  for (const Access& start : streams.starts) next_row.push_back(scope.with(kRow, row_index + 1).address(start));
  scope.bind(kRow, row_index);

  for (const Stage& stage : loops.stages) {
    Columns columns{e.index(0), scope(stage.columns), stage.columns};
    if (block != 0) {
      columns.begin = (task - row_index * blocks) * block;
      columns.end = min(columns.begin + block, columns.end);
    }
    const int width = config.vectors * natural_lanes(stage.store.value, e.target());
    const bool fetches = &stage == &loops.stages[streams.stage];
    Evaluator row(scope, stage.store.value);
    switch (stage.kind) {
      case Stage::Kind::kMap: emit_map(row, stage, columns, width, fetches ? next_row : std::vector<Ptr>()); break;
      case Stage::Kind::kScan: emit_scan(row, stage, columns, width); break;
      case Stage::Kind::kReduce: emit_reduce(row, stage); break;
    }
  }
}

}  // namespace fusee::cpu
