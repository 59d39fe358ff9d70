#include "codegen/loops.h"

#include <bit>

#include "codegen/scalar_ops.h"

namespace fusee::codegen {

Lanes tail_lanes(Scope& scope, Val first, const Dim& total, int width) {
  Emitter& e = scope.emitter();
  const Dim left = mod(total, width);
  if (!left.is_constant()) return {first, width, e.first_lanes(scope(left), width)};
  if (left == 0) return {first, 0};
  const int count = static_cast<int>(std::bit_ceil<uint64_t>(left.constant()));
  return {first, count, left == count ? Val() : e.first_lanes(scope(left), count),
          count - static_cast<int>(left.constant())};
}

Val block_extent(Scope& scope, const Dim& total, Val first, int64_t block) {
  if (provably_le(total, block)) return scope(total);
  return mod(total, block) == 0 ? scope.emitter().index(block) : min(scope(total) - first, block);
}

void for_each_vector(Scope& scope, const Columns& columns, int width, const std::function<void(const Lanes&)>& body) {
  Emitter& e = scope.emitter();
  const Val whole = scope(floor_div(columns.total, width) * width);
  const Lanes tail = tail_lanes(scope, whole, columns.total, width);
  if (known(whole) != 0) {
    const Val end = tail.count == 0 ? columns.end : min(columns.end, whole);
    e.loop(columns.begin, end, width, [&](Val first) { body({first, width}); });
  }
  if (tail.count > 0) e.when(columns.end > whole, [&] { body(tail); });
}

void copy_elements(Ptr from, Ptr to, Val count) {
  Emitter& e = *count.emitter;
  const int lanes = e.lanes(from.dtype);
  const Val whole = count & -lanes;
  e.loop(0, whole, lanes, [&](Val i) { store(to + i, load(from + i, lanes)); });
  e.loop(whole, count, 1, [&](Val i) { store(to + i, load(from + i)); });
}

Val combine(ReduceKind kind, Val a, Val b) { return emit_scalar_op(combiner(kind, a.dtype), a.dtype, Vals{a, b}); }

Val accumulate(Scope& scope, ReduceKind kind, DType dtype, int lanes, const Dim& steps,
               const std::function<Val(Val)>& element) {
  const int64_t block = dtype == DType::kF32 ? 128 : 4096;
  Emitter& e = scope.emitter();
  const auto run = [&](Val begin, Val end) {
    return e.fold(begin, end, 1, {e.constant(dtype, identity(kind, dtype), lanes)},
                  [&](Val step, const Vals& so_far) { return Vals{combine(kind, so_far[0], element(step))}; })[0];
  };
  const Val count = scope(steps);
  if (kind != ReduceKind::kSum || !is_float(dtype) || provably_le(steps, block)) return run(e.index(0), count);
  const Vals total = e.fold(0, count, block, {e.constant(DType::kF64, 0.0, lanes)}, [&](Val begin, const Vals& so_far) {
    return Vals{so_far[0] + convert(run(begin, min(begin + block, count)), DType::kF64)};
  });
  return convert(total[0], dtype);
}

Val fold_lanes(Val x, const std::function<Val(Val, Val)>& combine) {
  while (x.lanes > 1) x = combine(lane_range(x, 0, x.lanes / 2), lane_range(x, x.lanes / 2, x.lanes / 2));
  return x;
}

}  // namespace fusee::codegen
