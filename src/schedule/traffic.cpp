#include "schedule/traffic.h"

#include <algorithm>
#include <bit>

namespace fusee {
namespace {

/// Counts operations, and an upper bound on the elements of each buffer that are touched.
class Counter {
 public:
  Counter(const Kernel& kernel, std::span<const int64_t> sizes) : elements(kernel.buffers.size()), sizes_(sizes) {
    std::visit([this](const auto& body) { this->count(body); }, kernel.body);
  }

  double flops = 0;
  std::vector<double> elements;

 private:
  double size(const Dim& dim) const { return static_cast<double>(dim.evaluate(sizes_)); }

  void touch(int buffer, double count) {
    if (buffer != kHandedOn) elements[buffer] += count;
  }

  /// For a formula that is evaluated `times` times.
  void count(const Formula& formula, double times) {
    std::vector<double> trips(Dim::kMaxIndices, 1);
    for (const Expr& expr : formula.exprs) {
      if (expr.kind == Expr::Kind::kFold) trips[expr.variable] = size(expr.extent);
    }
    const std::vector<uint64_t> dependencies = formula.dependencies();
    for (size_t id = 0; id < formula.exprs.size(); ++id) {
      const Expr& expr = formula.exprs[id];
      double runs = times;
      for (uint64_t rest = dependencies[id]; rest != 0; rest &= rest - 1) runs *= trips[std::countr_zero(rest)];
      if (expr.kind == Expr::Kind::kLoad) elements[expr.buffer] += runs;
      if (!is_float(expr.dtype) || (dependencies[id] >> kColumn & 1) == 0) continue;
      if (expr.kind == Expr::Kind::kFold) flops += runs * trips[expr.variable];
      if (expr.kind == Expr::Kind::kApply && expr.op > ScalarOp::kSelect) {
        flops += runs * (expr.op >= ScalarOp::kExp ? info(expr.op).cost : 1);
      }
    }
  }

  void count(const Store& store, double times) {
    count(store.value, times);
    touch(store.target.buffer, times);
  }

  void count(const LoopKernel& k) {
    for (const Stage& stage : k.stages) {
      const double times = size(k.rows) * size(stage.columns) * size(stage.depth);
      count(stage.store, times);
      if (stage.kind != Stage::Kind::kMap && is_float(stage.store.value.dtype())) flops += times;
    }
  }

  void count(const MatMulKernel& k) {
    const double depth = size(k.batches) * size(k.depth) * static_cast<double>(k.taps * k.step_elements);
    flops += 2 * size(k.rows) * size(k.columns) * depth;
    touch(k.left.buffer, size(k.rows) * depth);
    elements[k.right.start.buffer] += size(k.columns) * depth;
    count(k.epilogue, size(k.batches) * size(k.rows) * size(k.columns));
  }

  /// The products that it makes, which are fewer than those that it stands for.
  void count(const WinogradKernel& k) {
    const double weights = size(k.planes()) * size(k.depth) * size(k.columns);
    flops += 2 * size(k.rows()) * weights;
    elements[k.input] += size(k.rows()) * size(k.planes()) * size(k.depth);
    elements[k.weights] += weights;
    count(k.epilogue, size(k.images) * size(k.vertical.output) * size(k.horizontal.output) * size(k.columns));
  }

  void count(const DepthwiseKernel& k) {
    const double outputs = size(k.images) * size(k.vertical.output) * size(k.horizontal.output) * size(k.channels);
    const double taps = size(k.vertical.window.size * k.horizontal.window.size);
    flops += 2 * outputs * taps;
    touch(k.input, outputs * taps);
    elements[k.weights] += size(k.channels) * taps;
    count(k.epilogue, outputs);
  }

  void count(const ChainKernel& k) {
    if (k.before) count(*k.before);
    count(k.depthwise);
    if (k.after) count(*k.after);
  }

  void count(const AttentionKernel& k) {
    const double queries = size(k.queries);
    const double keys = size(k.keys);
    const double diagonal = k.attributes.causal ? std::min(queries, keys) : 0;
    const double visible = diagonal * (diagonal + 1) / 2 + (queries - diagonal) * keys;
    const double softmax = 4 + info(ScalarOp::kExp).cost;
    flops += size(k.batches) * visible * (2 * size(k.depth + k.value_width) + softmax);
    elements[k.query.buffer] += size(k.batches) * queries * size(k.depth);
    elements[k.key.start.buffer] += size(k.batches) * keys * size(k.depth);
    elements[k.value.start.buffer] += size(k.batches) * keys * size(k.value_width);
    if (k.mask) count(*k.mask, size(k.batches) * visible);
    count(k.result, size(k.batches) * queries * size(k.value_width));
  }

  void count(const ScatterKernel& k) {
    for (const int buffer : {k.base, k.target}) elements[buffer] += size(k.outer) * size(k.length) * size(k.inner);
    for (const int buffer : {k.index, k.updates}) elements[buffer] += size(k.outer) * size(k.count) * size(k.inner);
  }

  void count(const SortKernel& k) {
    for (const int buffer : {k.source, k.target}) elements[buffer] += size(k.rows) * size(k.length);
  }

  std::span<const int64_t> sizes_;
};

}  // namespace

Traffic traffic(const Schedule& schedule, size_t step, std::span<const int64_t> sizes) {
  const Step& call = schedule.plan.steps[step];
  const Counter counter(schedule.kernels[call.kernel], sizes);
  Traffic result{.flops = counter.flops};
  for (size_t slot = 0; slot < call.buffers.size(); ++slot) {
    const Type& type = schedule.sources[step].operands[slot].type;
    const double elements = std::min(counter.elements[slot], static_cast<double>(type.numel().evaluate(sizes)));
    result.buffer_bytes.push_back(elements * size_of(type.dtype));
    if (call.buffers[slot].space == Location::Space::kInput) result.input_bytes += result.buffer_bytes.back();
  }
  return result;
}

double instruction_width(const Kernel& kernel, const Target& target) {
  if (const auto* product = std::get_if<MatMulKernel>(&kernel.body); product && product->step_elements > 1) {
    return target.has_dot_for(product->dtype) ? product->step_elements : product->step_elements / 2.0;
  }
  return std::ranges::count(kernel.buffers, DType::kF64, &Kernel::Buffer::dtype) > 0 ? 0.5 : 1;
}

}  // namespace fusee
