// Inlines all the calls of a module into its entry point.
#include <algorithm>
#include <map>
#include <set>

#include "graph/builder.h"
#include "passes/passes.h"
#include "support/error.h"

namespace fusee {
namespace {

/// A function and the nodes that it is called on.
using CallKey = std::pair<int, std::vector<NodeId>>;

void require_bounded_expansion(const Module& module) {
  std::vector<bool> reached(module.functions.size());
  reached.back() = true;
  for (size_t index = reached.size(); index-- > 0;) {
    for (const Node& node : module.functions[index].nodes) {
      if (reached[index] && node.is<op::Call>()) reached[node.as<op::Call>()->callee] = true;
    }
  }

  std::vector<int64_t> sizes(reached.size());
  for (size_t index = 0; index < reached.size(); ++index) {
    if (!reached[index]) continue;
    const Graph& function = module.functions[index];
    std::set<CallKey> calls;  // One call has a node for each of its results.
    sizes[index] = function.size();
    for (const Node& node : function.nodes) {
      const auto* call = node.as<op::Call>();
      if (!call) continue;
      const bool single = module.functions[call->callee].outputs.size() == 1;
      if (single || calls.emplace(call->callee, node.operands).second) sizes[index] += sizes[call->callee];
    }
    require(sizes[index] <= kMaxInlinedNodes, "the calls of {} expand to {} nodes, and the limit is {}", function.name,
            sizes[index], kMaxInlinedNodes);
  }
}

/// Expands calls depth first. The stack is explicit, since deeply nested calls would overflow the native one.
class Inliner {
 public:
  explicit Inliner(const Module& module)
      : module_(module),
        builder_(module.main().symbols),
        has_loops_(std::ranges::any_of(module.functions, has_loops)) {}

  Graph run() {
    frames_.push_back({&module_.main()});
    while (true) {
      const Frame& frame = frames_.back();
      const auto next = static_cast<NodeId>(values_.size() - frame.first_value);
      if (next < frame.function->size()) {
        visit((*frame.function)[next]);
      } else if (frames_.size() > 1) {
        leave();
      } else {
        break;
      }
    }
    for (const Output& output : module_.main().outputs) builder_.output(output.name, {&builder_, value(output.node)});
    return builder_.finish(module_.main().name);
  }

 private:
  struct Frame {
    const Graph* function;
    const Node* call = nullptr;  ///< In the frame before.
    size_t first_value = 0;
    NodeId loop = kNoLoop;  ///< The loop around the call.
  };

  NodeId value(NodeId id, size_t frames_up = 0) const { return values_[frames_.rbegin()[frames_up].first_value + id]; }

  CallKey key_of(const Node& call) const {
    CallKey key{call.as<op::Call>()->callee, {}};
    for (const NodeId operand : call.operands) key.second.push_back(value(operand));
    key.second.push_back(frames_.back().loop);
    return key;
  }

  /// The innermost loop around a call. An inner loop has a larger id than the loops around it.
  NodeId loop_around(const Node& call) {
    NodeId loop = frames_.back().loop;
    if (!has_loops_) return loop;
    for (const NodeId operand : call.operands) loop = std::max(loop, builder_.nesting().loop_of(value(operand)));
    return loop;
  }

  void visit(const Node& node) {
    if (const auto* call = node.as<op::Call>()) {
      const Graph& callee = module_.functions[call->callee];
      const auto done = callee.outputs.size() > 1 ? results_.find(key_of(node)) : results_.end();
      if (done != results_.end()) return values_.push_back(done->second[call->result]);
      frames_.push_back({&callee, &node, values_.size(), loop_around(node)});
    } else if (node.is<op::Parameter>() && frames_.size() > 1) {
      values_.push_back(value(frames_.back().call->operands[node.as<op::Parameter>()->index], 1));
    } else {
      std::vector<Value> operands;
      for (const NodeId operand : node.operands) operands.emplace_back(&builder_, value(operand));
      builder_.set_origin(node.origin);
      builder_.set_body(frames_.back().loop);
      values_.push_back(builder_.add(node.op, operands).id());
    }
  }

  void leave() {
    const Frame frame = frames_.back();
    outputs_.clear();
    for (const Output& output : frame.function->outputs) outputs_.push_back(value(output.node));
    values_.resize(frame.first_value);
    frames_.pop_back();
    if (outputs_.size() > 1) results_.emplace(key_of(*frame.call), outputs_);
    values_.push_back(outputs_[frame.call->as<op::Call>()->result]);
  }

  const Module& module_;
  Builder builder_;
  bool has_loops_;
  std::vector<Frame> frames_;
  std::vector<NodeId> values_;  ///< For the nodes that are done, frame after frame.
  std::vector<NodeId> outputs_;
  /// The results of calls to functions with several outputs, so that each such call is expanded only once.
  std::map<CallKey, std::vector<NodeId>> results_;
};

}  // namespace

Graph inline_calls(const Module& module) {
  if (module.functions.size() == 1) return module.main();
  require_bounded_expansion(module);
  return Inliner(module).run();
}

}  // namespace fusee
