#include <array>

#include "codegen/kernels.h"
#include "codegen/scalar_ops.h"

namespace fusee::codegen {
namespace {

/// Calls visit(first, lanes) for whole vectors of the elements in [0, count), and then for each that is left.
void for_each_part(Val count, int lanes, const std::function<void(Val first, int lanes)>& visit) {
  Emitter& e = *count.emitter;
  const Val whole = count & -lanes;
  e.loop(0, whole, lanes, [&](Val first) { visit(first, lanes); });
  e.loop(whole, count, 1, [&](Val first) { visit(first, 1); });
}

void copy(Ptr from, Ptr to, Val count) {
  for_each_part(count, from.emitter->lanes(from.dtype),
                [&](Val i, int lanes) { store(to + i, load(from + i, lanes)); });
}

/// Merges the runs [begin, middle) and [middle, end) of `from`. The first wins a tie.
void merge(Ptr from, Ptr to, Val begin, Val middle, Val end, const std::function<Val(Val, Val)>& comes_before) {
  from.emitter->fold(begin, end, 1, {begin, middle}, [&](Val place, const Vals& next) {
    const Val left = load(from + min(next[0], end - 1));
    const Val right = load(from + min(next[1], end - 1));
    const Val takes_right = (next[0] >= middle) | ((next[1] < end) & comes_before(right, left));
    store(to + place, select(takes_right, right, left));
    return Vals{select(takes_right, next[0], next[0] + 1), select(takes_right, next[1] + 1, next[1])};
  });
}

}  // namespace

void emit_task(Scope& scope, const ScatterKernel& k, Val task) {
  Emitter& e = scope.emitter();
  const Val length = scope(k.length);
  const Val count = scope(k.count);
  const Val inner = scope(k.inner);
  const Ptr target = scope.buffer(k.target) + task * length * inner;
  const Ptr base = scope.buffer(k.base) + task * length * inner;
  e.when(not_equal(address_of(base), address_of(target)), [&] { copy(base, target, length * inner); });

  const auto with_row = [&](Val position, const std::function<void(Ptr row)>& write) {
    const Val raw = load(scope.buffer(k.index) + position);
    const Val index = select(raw < 0, raw + length, raw);
    const Val valid = (index >= 0) & (index < length);
    e.when(~valid, [&] { e.record_fault(Fault::kBadIndex, raw, length); }, Emitter::Odds::kRarely);
    e.when(valid, [&] { write(target + index * inner); });
  };
  e.loop(task * count, (task + 1) * count, 1, [&](Val update) {
    const auto put = [&](Ptr row, Val column, int lanes) {
      Val value = load(scope.buffer(k.updates) + update * inner + column, lanes);
      if (k.attributes.combine) {
        value = emit_scalar_op(combiner(k.attributes.kind, value.dtype), value.dtype,
                               std::array{load(row + column, lanes), value});
      }
      store(row + column, value);
    };
    if (k.index_has_columns) {
      e.loop(0, inner, 1,
             [&](Val column) { with_row(update * inner + column, [&](Ptr row) { put(row, column, 1); }); });
    } else {
      e.when(inner > 0, [&] {
        with_row(update, [&](Ptr row) {
          for_each_part(inner, e.lanes(row.dtype), [&](Val column, int lanes) { put(row, column, lanes); });
        });
      });
    }
  });
}

void emit_task(Scope& scope, const SortKernel& k, Val task) {
  Emitter& e = scope.emitter();
  const Val length = scope(k.length);
  const Ptr keys = scope.buffer(k.source) + task * length;
  const Ptr order = scope.buffer(k.target) + task * length;
  const Ptr spare = scope.scratch(0, DType::kI64);
  const auto comes_before = [&](Val i, Val j) {
    const Val a = load(keys + (k.attributes.descending ? j : i));
    const Val b = load(keys + (k.attributes.descending ? i : j));
    return is_float(a.dtype) ? (a < b) | (is_nan(b) & ~is_nan(a)) : a < b;
  };

  e.loop(0, length, 1, [&](Val i) { store(order + i, i); });
  const Val passes = e.fold(0, 63, 1, {e.index(0)}, [&](Val bit, const Vals& sum) {
    return Vals{select((1 << bit) < length, bit + 1, sum[0])};
  })[0];
  e.loop(0, passes, 1, [&](Val pass) {
    const Val width = 1 << pass;
    e.loop(0, (length + 2 * width - 1) >> (pass + 1), 1, [&](Val pair) {
      const Val begin = pair * 2 * width;
      merge(order, spare, begin, min(begin + width, length), min(begin + 2 * width, length), comes_before);
    });
    copy(spare, order, length);
  });
}

}  // namespace fusee::codegen
