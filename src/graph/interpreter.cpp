// Walks functions, their calls and their loops. What each node computes is in interpreter_ops.cpp.
#include "graph/interpreter.h"

#include <algorithm>
#include <map>
#include <memory>

#include "graph/data_sizes.h"
#include "graph/interpreter_ops.h"
#include "graph/nesting.h"
#include "graph/verify.h"
#include "support/error.h"

namespace fusee {
namespace {

using TensorPtr = std::shared_ptr<const Tensor>;
using Tensors = std::vector<TensorPtr>;

/// One run of a function. It stops at each call, so that calls need no recursion.
class Frame {
 public:
  Frame(const Graph& graph, Tensors arguments)
      : graph_(&graph),
        nesting_(graph),
        order_(nesting_.running_order(graph)),
        arguments_(std::move(arguments)),
        values_(graph.size()),
        uses_(count_uses(graph)) {}

  /// Runs until it needs the results of a call, which it returns, or to the end.
  const op::Call* run(std::span<int64_t> sizes) {
    for (; next_ < graph_->size(); ++next_) {
      const NodeId id = order_[next_];
      const Node& node = (*graph_)[id];
      if (is_control(node.op)) {
        control(id, sizes);
        continue;
      }
      if (const auto* call = node.as<op::Call>()) {
        const auto found = calls_.find(call_key());
        if (found == calls_.end()) return call;
        values_[id] = found->second[call->result];
      } else if (const auto* parameter = node.as<op::Parameter>()) {
        values_[id] = std::move(arguments_[parameter->index]);
      } else {
        values_[id] = std::make_shared<const Tensor>(compute(node, sizes));
      }
      for (const NodeId operand : node.operands) {
        if (loops_.empty() && --uses_[operand] == 0) values_[operand].reset();
      }
    }
    return nullptr;
  }

  /// For the call at which run() stopped.
  Tensors call_arguments() const {
    Tensors arguments;
    for (const NodeId operand : current().operands) arguments.push_back(values_[operand]);
    return arguments;
  }
  void finish_call(Tensors results) { calls_.emplace(call_key(), std::move(results)); }

  Tensors results() const {
    Tensors results;
    for (const Output& output : graph_->outputs) results.push_back(values_[output.node]);
    return results;
  }

 private:
  /// The callee and the operands. A call has one node for each result, and those nodes share a key.
  using CallKey = std::pair<int, std::vector<NodeId>>;
  CallKey call_key() const { return {current().as<op::Call>()->callee, current().operands}; }
  const Node& current() const { return (*graph_)[order_[next_]]; }

  /// A loop that is under way.
  struct Running {
    NodeId id;
    NodeId start;  ///< The position of the op::Loop in `order_`.
    int64_t trips;
    int64_t trip = 0;
    std::map<NodeId, Tensor> stacks;
  };

  /// Runs a control node. An op::State or op::Stacked needs nothing here, because its loop sets its value.
  void control(NodeId id, std::span<int64_t> sizes) {
    const Node& node = (*graph_)[id];
    if (node.is<op::Loop>()) begin_loop(id, sizes);
    if (node.is<op::Repeat>()) end_trip(node);
    if (node.is<op::Capture>()) values_[id] = values_[node.operands[0]];
    if (node.is<op::Final>()) values_[id] = values_[node.operands[1]];
    if (node.is<op::ReadSizes>()) values_[id] = values_[node.operands[0]];
    if (const auto* assertion = node.as<op::Assert>())
      check_sizes({&assertion->requirement, 1}, graph_->symbols, sizes);
    define_sizes(id, sizes);
  }

  void define_sizes(NodeId id, std::span<int64_t> sizes) const {
    const Node& node = (*graph_)[id];
    const std::vector<int> symbols = symbols_defined_by(node.op);
    for (size_t i = 0; i < symbols.size(); ++i) {
      if (node.is<op::ReadSizes>()) {
        check_size_from_data(sizes[symbols[i]] = values_[id]->data<int64_t>()[i], to_string(node.origin));
      } else {
        sizes[symbols[i]] =
            values_[id]->shape[node.is<op::State>() ? node.as<op::State>()->axes[i] : node.as<op::Final>()->axes[i]];
      }
    }
  }

  void begin_loop(NodeId id, std::span<const int64_t> sizes) {
    const Node& node = (*graph_)[id];
    Running& loop =
        loops_.emplace_back(Running{id, next_, node.as<op::Loop>()->trips.value_or(INT64_MAX).evaluate(sizes)});
    for (const NodeId state : nesting_[id].states) values_[state] = values_[(*graph_)[state].operands[0]];
    for (const NodeId result : nesting_[id].results) {
      const Node& stack = (*graph_)[result];
      if (stack.is<op::Stacked>())
        loop.stacks[result] = Tensor::zeros(stack.type.dtype, evaluate(stack.type.shape, sizes));
    }
    begin_trip(*values_[node.operands[0]]);
  }

  void end_trip(const Node& end) {
    Running& loop = loops_.back();
    for (auto& [id, stack] : loop.stacks) {
      const std::vector<std::byte>& row = values_[(*graph_)[id].operands[1]]->bytes;
      std::ranges::copy(row, stack.bytes.begin() + loop.trip * std::ssize(row));
    }
    Tensors old;
    for (const NodeId operand : end.operands) old.push_back(values_[operand]);
    for (size_t i = 2; i < old.size(); i += 2) values_[end.operands[i]] = old[i + 1];
    calls_.clear();
    ++loop.trip;
    begin_trip(*old[1]);
  }

  /// Starts the next trip of the innermost loop, or leaves that loop if it has finished.
  void begin_trip(const Tensor& condition) {
    Running& loop = loops_.back();
    if (loop.trip < loop.trips && condition.bytes[0] != std::byte{0}) {
      // An import runs the loops that decide a shape, and nothing can interrupt an import.
      constexpr int64_t kMostTrips = 1'000'000;
      require<Unsupported>(++all_trips_ <= kMostTrips, "a loop that must be interpreted has not ended after {} trips",
                           kMostTrips);
      Tensor index = Tensor::zeros(DType::kI64, {});
      *index.data<int64_t>() = loop.trip;
      values_[loop.id] = std::make_shared<const Tensor>(std::move(index));
      next_ = loop.start;
      return;
    }
    for (auto& [id, stack] : loop.stacks) values_[id] = std::make_shared<const Tensor>(std::move(stack));
    while (order_[next_] != nesting_[loop.id].end) ++next_;
    loops_.pop_back();
  }

  Tensor compute(const Node& node, std::span<const int64_t> sizes) const {
    std::vector<const Tensor*> operands;
    for (const NodeId operand : node.operands) operands.push_back(values_[operand].get());
    return reference::evaluate_node(node, operands, sizes);
  }

  const Graph* graph_;
  Nesting nesting_;
  std::vector<NodeId> order_;
  Tensors arguments_;
  Tensors values_;
  std::vector<int> uses_;
  std::map<CallKey, Tensors> calls_;
  std::vector<Running> loops_;
  int64_t all_trips_ = 0;
  NodeId next_ = 0;  ///< A position in `order_`.
};

/// Checks the inputs, and lends them without a copy.
Tensors borrow_inputs(const Graph& graph, std::span<const Tensor> inputs, std::span<const int64_t> sizes) {
  require(inputs.size() == graph.parameters.size(), "the graph takes {} inputs, not {}", graph.parameters.size(),
          inputs.size());
  const auto type_of = [](DType dtype, const std::vector<int64_t>& shape) {
    return Type{dtype, {shape.begin(), shape.end()}};
  };
  Tensors borrowed;
  for (size_t i = 0; i < inputs.size(); ++i) {
    const auto& parameter = *graph[graph.parameters[i]].as<op::Parameter>();
    const Type expected = type_of(parameter.type.dtype, evaluate(parameter.type.shape, sizes));
    const Type given = type_of(inputs[i].dtype, inputs[i].shape);
    require(given == expected, "the input {} must be {}, not {}", parameter.name, to_string(expected),
            to_string(given));
    borrowed.emplace_back(TensorPtr(), &inputs[i]);
  }
  return borrowed;
}

}  // namespace

std::vector<Tensor> interpret(const Module& module, std::span<const Tensor> inputs, std::span<const int64_t> sizes) {
  verify(module);
  const std::optional<Graph> checked =
      has_phases(module.main()) ? std::optional(with_size_assertions(module.main())) : std::nullopt;
  const Graph& entry = checked ? *checked : module.main();
  std::vector<int64_t> all = with_own_symbols(sizes, entry.symbols);
  check_sizes(size_requirements(entry), entry.symbols, all);
  std::vector<Frame> stack;
  stack.emplace_back(entry, borrow_inputs(entry, inputs, all));
  Tensors results;
  while (!stack.empty()) {
    if (const op::Call* call = stack.back().run(all)) {
      const Graph& callee = module.functions[call->callee];
      check_sizes(size_requirements(callee), callee.symbols, all);
      stack.emplace_back(callee, stack.back().call_arguments());
    } else {
      results = stack.back().results();
      stack.pop_back();
      if (!stack.empty()) stack.back().finish_call(results);
    }
  }
  std::vector<Tensor> outputs;
  for (const TensorPtr& result : results) outputs.push_back(*result);
  return outputs;
}

std::vector<Tensor> interpret(const Graph& graph, std::span<const Tensor> inputs, std::span<const int64_t> sizes) {
  return interpret(Module{{graph}}, inputs, sizes);
}

}  // namespace fusee
