#include "cpu/families/scatter.h"

#include "codegen/evaluator.h"
#include "codegen/loops.h"
#include "cpu/family.h"

namespace fusee::cpu {
namespace {

using codegen::Evaluator;

/// A task applies the updates of one of the `outer` planes, in order. The base and the target may be the same memory.
struct ScatterKernel {
  /// The updates that are computed at a time, if each has its own index.
  static constexpr int64_t kChunk = 256;

  op::Scatter attributes;
  Dim outer;
  Dim length;
  Dim updated;  ///< The number of updates along `length` in each plane.
  Dim inner;
  /// Whether each update has an index of its own, or else each row of `inner` updates.
  bool by_elements = false;
  Access base;
  Formula index;  ///< These two are in kRow and kColumn.
  Formula updates;
  Access target;

  FUSEE_FIELDS(attributes, outer, length, updated, inner, by_elements, base, index, updates, target)

  /// Whether a plane's updates form one row, and not one for each of `updated`.
  bool is_line() const { return by_elements && inner == 1; }
  Dim rows_in_plane() const { return is_line() ? 1 : updated; }
  Dim columns() const { return is_line() ? updated : inner; }

  static std::string_view name() { return "scatter"; }
  Dim tasks() const { return outer; }
  Dim scratch_bytes() const { return by_elements ? 2 * kChunk * size_of(DType::kI64) : 0; }
  void emit(Scope& scope, Val task) const;
  Dim work(const CostModel& costs) const {
    // An append copies whole rows, and nearly always has its base in place.
    if (attributes.clears_to) return floor_div(outer * inner * updated, 2);
    // Each step of a formula takes about a cycle for a vector.
    const int64_t steps = std::ssize(updates.exprs) + (by_elements ? std::ssize(index.exprs) : 0);
    return outer * inner * (floor_div(length, 4) + (3 + steps / natural_lanes(updates, costs.target)) * updated);
  }
  void count(TrafficCounter& counter) const {
    const Dim rows = attributes.clears_to ? updated : length;
    for (const Access& whole : {base, target}) counter.touch(whole, counter.size(outer * rows * inner));
    counter.count(index, counter.size(outer * updated * (by_elements ? inner : 1)));
    counter.count(updates, counter.size(outer * updated * inner));
  }
  /// An append is timed in place, and at the end of its cache.
  void set_up_timing(std::span<void*> buffers, std::span<const int64_t> sizes) const {
    const Expr& stored_index = index.exprs[index.result];
    if (!attributes.clears_to || stored_index.kind != Expr::Kind::kLoad) return;
    buffers[base.buffer] = buffers[target.buffer];
    auto* const places = static_cast<int64_t*>(buffers[stored_index.buffer]);
    const int64_t rows = updated.evaluate(sizes);
    const int64_t first = std::max<int64_t>(attributes.clears_to->evaluate(sizes) - rows, 0);
    for (int64_t i = 0; places && i < outer.evaluate(sizes) * rows; ++i) places[i] = first + i % rows;
  }
};

class ScatterTask {
 public:
  ScatterTask(Scope& scope, const ScatterKernel& kernel, Val task) : scope_(scope), k_(kernel), task_(task) {}

  void emit() {
    const Ptr base = scope_.address(k_.base) + task_ * length_ * inner_;
    e_.when(not_equal(address_of(base), address_of(target_)), [&] { copy_elements(base, target_, length_ * inner_); });
    const Val rows = scope_(k_.rows_in_plane());
    e_.when((rows > 0) & (scope_(k_.columns()) > 0), [&] {
      const Evaluator index(scope_, k_.index);
      const Evaluator updates(scope_, k_.updates);
      e_.loop(0, rows, 1, [&](Val i) {
        const Val row = task_ * rows + i;
        if (!k_.by_elements) return put_row(index.with(kRow, row).result(), updates.with(kRow, row));
        put_elements(index.with(kRow, row), updates.with(kRow, row));
      });
      if (k_.attributes.clears_to)
        clear_after(index.with(kRow, (task_ + 1) * rows - 1).result(), scope_(*k_.attributes.clears_to));
    });
  }

 private:
  void with_row(Val raw, const std::function<void(Ptr row)>& write) const {
    const Val index = select(raw < 0, raw + length_, raw);
    const Val valid = (index >= 0) & (index < length_);
    e_.when(~valid, [&] { e_.record_fault(Fault::kBadIndex, raw, length_); }, Emitter::Odds::kRarely);
    e_.when(valid, [&] { write(target_ + index * inner_); });
  }

  void put(Ptr place, Val value, Val mask = {}) const {
    if (k_.attributes.combine) value = codegen::combine(k_.attributes.kind, load(place, value.lanes, mask), value);
    store(place, value, mask);
  }

  void put_row(Val index, Evaluator updates) const {
    with_row(index, [&](Ptr row) {
      codegen::for_each_vector(updates.scope(), {e_.index(0), inner_, k_.inner}, lanes_, [&](const Lanes& lanes) {
        put(row + lanes.first, splat(updates.with(lanes).result(), lanes.count), lanes.mask);
      });
    });
  }

  /// Computes a chunk of the row by vectors, and then applies it element by element.
  void put_elements(Evaluator index, const Evaluator& updates) const {
    const Ptr indices = scope_.scratch(0, DType::kI64);
    const Ptr values = (indices + ScatterKernel::kChunk).as(target_.dtype);
    const Val columns = index.scope()(k_.columns());
    e_.loop(0, columns, ScatterKernel::kChunk, [&](Val begin) {
      const Val end = min(begin + ScatterKernel::kChunk, columns);
      codegen::for_each_vector(index.scope(), {begin, end, k_.columns()}, lanes_, [&](const Lanes& lanes) {
        store(indices + (lanes.first - begin), splat(index.with(lanes).result(), lanes.count));
        store(values + (lanes.first - begin), splat(updates.with(lanes).result(), lanes.count));
      });
      e_.loop(begin, end, 1, [&](Val column) {
        with_row(load(indices + (column - begin)),
                 [&](Ptr row) { put(k_.is_line() ? row : row + column, load(values + (column - begin))); });
      });
    });
  }

  void clear_after(Val last, Val limit) const {
    const Val end = min(limit, length_);
    const Val first = max(min(select(last < 0, last + length_, last), end - 1) + 1, 0);
    e_.loop(first * inner_, end * inner_, 1,
            [&](Val i) { store(target_ + i, e_.constant(target_.dtype, int64_t{0})); });
  }

  Scope& scope_;
  const ScatterKernel& k_;
  const Val task_;
  Emitter& e_ = scope_.emitter();
  const Val length_ = scope_(k_.length);
  const Val inner_ = scope_(k_.inner);
  const Ptr target_ = scope_.address(k_.target) + task_ * length_ * inner_;
  const int lanes_ = natural_lanes(k_.updates, e_.target());
};

void ScatterKernel::emit(Scope& scope, Val task) const { ScatterTask(scope, *this, task).emit(); }

/// Whether the scatter updates a constant, perhaps after other scatters. Any other base may be updated in place, which
/// a formula that reads it would prevent.
bool starts_from_constant(const Graph& graph, NodeId id) {
  while (is_any<op::Scatter, op::View>(graph[id])) id = graph[id].operands[0];
  return graph[id].is<op::Constant>();
}

}  // namespace

std::optional<Kernel> scatter_kernel(const KernelRequest& request) {
  const auto* scatter = request.node().as<op::Scatter>();
  if (!scatter) return std::nullopt;
  const Shape& shape = request.node().type.shape;
  const Shape& index = request.operand_type(1).shape;
  ScatterKernel k{.attributes = *scatter,
                  .outer = shape[0],
                  .length = shape[1],
                  .updated = index[1],
                  .inner = shape[2],
                  .by_elements = index[2] != 1 || (shape[2] == 1 && !scatter->clears_to),
                  .base = request.dense_operand(0),
                  .target = {request.id}};

  const bool computes = !scatter->clears_to && starts_from_constant(request.graph, request.id);
  const auto formula = [&](size_t operand, const Dim& position) {
    if (computes) return request.compute_operand(operand, position);
    return Formula::load(request.operand_type(operand).dtype, request.dense_operand(operand).buffer, position);
  };
  const Dim row = Dim::index(kRow, k.outer * k.rows_in_plane());
  const Dim element = row * k.columns() + Dim::index(kColumn, k.columns());
  k.index = formula(1, k.by_elements ? element : row);
  k.updates = formula(2, element);
  return kernel_of(std::move(k));
}

}  // namespace fusee::cpu
