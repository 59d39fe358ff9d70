#include "cpu/families/reordering.h"

#include "codegen/loops.h"
#include "cpu/family.h"

namespace fusee::cpu {
namespace {

/// A task applies the updates of one of the `outer` planes, in order. The base and the target may be the same memory.
struct ScatterKernel {
  op::Scatter attributes;
  Dim outer;
  Dim length;
  Dim updated;  ///< The number of updates along `length` in each plane.
  Dim inner;
  bool index_has_columns = false;
  Access base;
  Access index;
  Access updates;
  Access target;

  FUSEE_FIELDS(attributes, outer, length, updated, inner, index_has_columns, base, index, updates, target)

  static std::string_view name() { return "scatter"; }
  Dim tasks() const { return outer; }
  static Dim scratch_bytes() { return 0; }
  void emit(Scope& scope, Val task) const;
  Dim work(const CostModel& /*costs*/) const {
    // An append copies whole rows, and nearly always has its base in place.
    if (attributes.clears_to) return floor_div(outer * inner * updated, 2);
    return outer * inner * (floor_div(length, 4) + 3 * updated);
  }
  void count(TrafficCounter& counter) const {
    const Dim rows = attributes.clears_to ? updated : length;
    for (const Access& whole : {base, target}) counter.touch(whole, counter.size(outer * rows * inner));
    for (const Access& part : {index, updates}) counter.touch(part, counter.size(outer * updated * inner));
  }
  /// An append is timed in place, and at the end of its cache.
  void set_up_timing(std::span<void*> buffers, std::span<const int64_t> sizes) const {
    if (!attributes.clears_to) return;
    buffers[base.buffer] = buffers[target.buffer];
    auto* const places = static_cast<int64_t*>(buffers[index.buffer]);
    const int64_t rows = updated.evaluate(sizes);
    const int64_t first = std::max<int64_t>(attributes.clears_to->evaluate(sizes) - rows, 0);
    for (int64_t i = 0; places && i < outer.evaluate(sizes) * rows; ++i) places[i] = first + i % rows;
  }
};

/// A task finds the first `kept` of one row's positions. It collects those that come before the last one kept so far,
/// and whenever its buffer is full it runs a merge sort on that and drops the rest.
struct SortKernel {
  static constexpr int kCyclesPerElement = 80;

  op::Sort attributes;
  Dim rows;
  Dim length;
  Dim kept;
  Access source;
  Access target;

  FUSEE_FIELDS(attributes, rows, length, kept, source, target)

  Dim capacity() const { return min(length, 2 * kept + 16); }

  static std::string_view name() { return "sort"; }
  Dim tasks() const { return rows; }
  Dim scratch_bytes() const { return 2 * capacity() * size_of(DType::kI64); }
  void emit(Scope& scope, Val task) const;
  Dim work(const CostModel& /*costs*/) const { return rows * (length + capacity() * kCyclesPerElement); }
  void count(TrafficCounter& counter) const {
    counter.touch(source, counter.size(rows * length));
    counter.touch(target, counter.size(rows * kept));
  }
};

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

void emit_task(Scope& scope, const ScatterKernel& k, Val task) {
  Emitter& e = scope.emitter();
  const Val length = scope(k.length);
  const Val count = scope(k.updated);
  const Val inner = scope(k.inner);
  const Ptr target = scope.address(k.target) + task * length * inner;
  const Ptr base = scope.address(k.base) + task * length * inner;
  e.when(not_equal(address_of(base), address_of(target)), [&] { copy(base, target, length * inner); });

  const auto with_row = [&](Val position, const std::function<void(Ptr row)>& write) {
    const Val raw = load(scope.address(k.index) + position);
    const Val index = select(raw < 0, raw + length, raw);
    const Val valid = (index >= 0) & (index < length);
    e.when(~valid, [&] { e.record_fault(Fault::kBadIndex, raw, length); }, Emitter::Odds::kRarely);
    e.when(valid, [&] { write(target + index * inner); });
  };
  e.loop(task * count, (task + 1) * count, 1, [&](Val update) {
    const auto put = [&](Ptr row, Val column, int lanes) {
      Val value = load(scope.address(k.updates) + update * inner + column, lanes);
      if (k.attributes.combine) value = codegen::combine(k.attributes.kind, load(row + column, lanes), value);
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
  if (!k.attributes.clears_to) return;
  const Val end = min(scope(*k.attributes.clears_to), length);
  e.when(count > 0, [&] {
    const Val last = load(scope.address(k.index) + ((task + 1) * count - 1));
    const Val first = max(min(select(last < 0, last + length, last), end - 1) + 1, 0);
    e.loop(first * inner, end * inner, 1, [&](Val i) { store(target + i, e.constant(target.dtype, int64_t{0})); });
  });
}

/// Sorts `count` positions, with as much `spare` memory.
void merge_sort(Ptr order, Ptr spare, Val count, const std::function<Val(Val, Val)>& comes_before) {
  Emitter& e = *count.emitter;
  const Val passes =
      64 - codegen::call_intrinsic("llvm.ctlz", {max(count - 1, 0), e.constant(DType::kBool, int64_t{0})});
  e.loop(0, passes, 1, [&](Val pass) {
    const Val width = 1 << pass;
    e.loop(0, (count + 2 * width - 1) >> (pass + 1), 1, [&](Val pair) {
      const Val begin = pair * 2 * width;
      merge(order, spare, begin, min(begin + width, count), min(begin + 2 * width, count), comes_before);
    });
    copy(spare, order, count);
  });
}

void emit_task(Scope& scope, const SortKernel& k, Val task) {
  Emitter& e = scope.emitter();
  const Val length = scope(k.length);
  const Val kept = scope(k.kept);
  const Val capacity = scope(k.capacity());
  const Ptr keys = scope.address(k.source) + task * length;
  const Ptr order = scope.scratch(0, DType::kI64);
  const auto comes_before = [&](Val i, Val j) {
    const Val a = load(keys + (k.attributes.descending ? j : i));
    const Val b = load(keys + (k.attributes.descending ? i : j));
    return is_float(a.dtype) ? (a < b) | (is_nan(b) & ~is_nan(a)) : a < b;
  };

  // The state is the number of positions in the buffer, and the last one kept.
  e.fold(0, select(kept > 0, length, 0), 1, {e.index(0), e.index(0)}, [&](Val i, const Vals& state) {
    store(order + state[0], i);
    const Val count = state[0] + convert((i < capacity) | comes_before(i, state[1]), DType::kI64);
    const auto sort = [&] {
      merge_sort(order, order + capacity, count, comes_before);
      return Vals{kept, load(order + (kept - 1))};
    };
    return e.branch(
        equal(count, capacity) | equal(i, length - 1), sort, [&] { return Vals{count, state[1]}; },
        Emitter::Odds::kRarely);
  });
  copy(order, scope.address(k.target) + task * kept, kept);
}

void ScatterKernel::emit(Scope& scope, Val task) const { emit_task(scope, *this, task); }
void SortKernel::emit(Scope& scope, Val task) const { emit_task(scope, *this, task); }

}  // namespace

std::optional<Kernel> scatter_kernel(const KernelRequest& request) {
  const auto* scatter = request.node().as<op::Scatter>();
  if (!scatter) return std::nullopt;
  const Shape& shape = request.node().type.shape;
  const Shape& index = request.operand_type(1).shape;
  return kernel_of(ScatterKernel{*scatter,
                                 shape[0],
                                 shape[1],
                                 index[1],
                                 shape[2],
                                 index[2] != 1,
                                 request.dense_operand(0),
                                 request.dense_operand(1),
                                 request.dense_operand(2),
                                 {request.id}});
}

std::optional<Kernel> sort_kernel(const KernelRequest& request) {
  const auto* sort = request.node().as<op::Sort>();
  if (!sort) return std::nullopt;
  const Shape& shape = request.node().type.shape;
  const Dim rows = numel(std::span(shape).first(shape.size() - 1));
  return kernel_of(SortKernel{
      *sort, rows, request.operand_type(0).shape.back(), shape.back(), request.dense_operand(0), {request.id}});
}

}  // namespace fusee::cpu
