#include "cpu/families/sort.h"

#include "codegen/loops.h"
#include "cpu/family.h"

namespace fusee::cpu {
namespace {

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
    copy_elements(spare, order, count);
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
  copy_elements(order, scope.address(k.target) + task * kept, kept);
}

void SortKernel::emit(Scope& scope, Val task) const { emit_task(scope, *this, task); }

}  // namespace

std::optional<Kernel> sort_kernel(const KernelRequest& request) {
  const auto* sort = request.node().as<op::Sort>();
  if (!sort) return std::nullopt;
  const Shape& shape = request.node().type.shape;
  const Dim rows = numel(std::span(shape).first(shape.size() - 1));
  return kernel_of(SortKernel{
      *sort, rows, request.operand_type(0).shape.back(), shape.back(), request.dense_operand(0), {request.id}});
}

}  // namespace fusee::cpu
