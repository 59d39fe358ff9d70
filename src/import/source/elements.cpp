#include "import/source/elements.h"

#include <algorithm>
#include <cstring>
#include <map>

#include "graph/interpreter_ops.h"
#include "graph/scalar.h"
#include "graph/value.h"
#include "graph/view.h"
#include "support/error.h"

namespace fusee {
namespace {

/// How many nodes back the two walks go.
constexpr int kDeepest = 200;
constexpr int64_t kMostElements = 256;

class Splitter {
 public:
  explicit Splitter(const std::function<std::optional<int64_t>(Value)>& index_at) : index_at_(index_at) {}

  Value element(Value x, int64_t position, int depth = 0) {
    Value& found = done_[{x.id(), position}];
    if (!found && depth < kDeepest && is_small(x)) found = from_operands(x, position, depth + 1);
    if (!found) found = view(x, {.offset = position});
    return found;
  }

 private:
  static bool is_small(Value x) {
    return std::ranges::all_of(x.shape(), &Dim::is_constant) && x.type().numel().constant() <= kMostElements;
  }

  Value from_operands(Value x, int64_t position, int depth) {
    const Node& node = x.node();
    if (const auto* strided = node.as<op::View>()) {
      const Dim source = without_promises(source_position(*strided, position));
      return source.is_constant() ? element(x.operand(0), source.constant(), depth) : Value();
    }
    if (const auto* joined = node.as<op::Concat>()) return from_pieces(x, joined->axis, position, depth);
    if (const auto* iota = node.as<op::Iota>()) return size_value(x.builder(), iota->start + iota->step * position);
    if (node.is<op::Gather>() && x.operand(0).rank() == 1 && is_small(x.operand(0))) {
      const std::optional<int64_t> index = index_at_(element(x.operand(1), position, depth));
      const bool is_inside = index && *index >= 0 && *index < x.operand(0).size(0).constant();
      return is_inside ? element(x.operand(0), *index, depth) : Value();
    }
    if (!node.is<op::Elementwise>() || node.is(ScalarOp::kCopy)) return {};
    std::vector<Value> operands;
    for (size_t i = 0; i < node.operands.size(); ++i) operands.push_back(element(x.operand(i), position, depth));
    if (node.is(ScalarOp::kSelect)) {
      if (const std::optional<int64_t> condition = index_at_(operands[0])) return operands[*condition != 0 ? 1 : 2];
    }
    return x.builder().add(node.op, operands);
  }

  Value from_pieces(Value x, int axis, int64_t position, int depth) {
    const AroundAxis around(x.shape(), axis);
    const int64_t inner = around.inner.constant();
    const int64_t run = around.length.constant() * inner;
    int64_t place = position % run;
    for (size_t i = 0;; ++i) {
      const Dim& length = x.operand(i).size(axis);
      if (!length.is_constant()) return {};
      const int64_t own = length.constant() * inner;
      if (place < own) return element(x.operand(i), position / run * own + place, depth);
      place -= own;
    }
  }

  const std::function<std::optional<int64_t>(Value)>& index_at_;
  std::map<std::pair<NodeId, int64_t>, Value> done_;
};

class Estimator {
 public:
  Estimator(const Builder& builder, const std::function<const void*(const op::Parameter&)>& read)
      : hints_(hints_of(builder.symbols())), read_(read) {}

  const Tensor* value(Value x, int depth = 0) {
    const auto [entry, is_new] = done_.try_emplace(x.id());
    if (is_new && depth < kDeepest) entry->second = compute(x, depth + 1);
    return entry->second ? &*entry->second : nullptr;
  }

 private:
  std::optional<Tensor> compute(Value x, int depth) {
    const Node& node = x.node();
    const bool is_small =
        std::ranges::all_of(x.shape(), &Dim::is_constant) && x.type().numel().constant() <= kMostElements;
    if (!is_small || (is_control(node.op) && !node.is<op::Capture>())) return std::nullopt;
    if (const auto* parameter = node.as<op::Parameter>()) {
      const void* elements = read_(*parameter);
      Tensor tensor = Tensor::zeros(x.dtype(), evaluate(x.shape(), {}));
      if (!elements || tensor.bytes.empty()) return std::nullopt;
      std::memcpy(tensor.bytes.data(), elements, tensor.bytes.size());
      return tensor;
    }
    // A view with symbolic strides or offsets may reach outside its operand at the hints.
    const auto* strided = node.as<op::View>();
    if (strided && !(strided->offset.is_constant() && std::ranges::all_of(strided->strides, &Dim::is_constant)))
      return std::nullopt;
    std::vector<const Tensor*> operands;
    for (size_t i = 0; i < node.operands.size(); ++i) {
      if (!operands.emplace_back(value(x.operand(i), depth))) return std::nullopt;
      if (node.is<op::Capture>()) return *operands[0];
    }
    try {
      return reference::evaluate_node(node, operands, hints_);
    } catch (const Error&) {
      return std::nullopt;  // The run reports it, if it meets it too.
    }
  }

  std::vector<int64_t> hints_;
  const std::function<const void*(const op::Parameter&)>& read_;
  std::map<NodeId, std::optional<Tensor>> done_;
};

}  // namespace

std::vector<Value> elements_of(Value x, const std::function<std::optional<int64_t>(Value)>& index_at) {
  Splitter splitter(index_at);
  std::vector<Value> elements;
  for (int64_t i = 0; i < x.type().numel().constant(); ++i) elements.push_back(splitter.element(x, i));
  return elements;
}

std::optional<int64_t> value_at_hints(Value x, const std::function<const void*(const op::Parameter&)>& read) {
  Estimator estimator(x.builder(), read);
  const Tensor* value = estimator.value(cast(x, DType::kI64));
  return value ? std::optional(*value->data<int64_t>()) : std::nullopt;
}

}  // namespace fusee
