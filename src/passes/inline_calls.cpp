#include <map>
#include <set>

#include "graph/builder.h"
#include "passes/passes.h"
#include "support/error.h"

namespace fusee {
namespace {

/// A function and the nodes that it is called on. Functions are pure, so equal calls are expanded once.
using CallKey = std::pair<int, std::vector<NodeId>>;

struct Frame {
  CallKey call;
  std::vector<NodeId> values;  ///< For the function's nodes that are done.
};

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
      if (call && calls.emplace(call->callee, node.operands).second) sizes[index] += sizes[call->callee];
    }
    require(sizes[index] <= kMaxInlinedNodes, "the calls of {} expand to {} nodes, and the limit is {}", function.name,
            sizes[index], kMaxInlinedNodes);
  }
}

}  // namespace

Graph inline_calls(const Module& module) {
  if (module.functions.size() == 1) return module.main();
  require_bounded_expansion(module);
  Builder builder(module.main().symbols);
  std::map<CallKey, std::vector<NodeId>> results;
  const CallKey entry{static_cast<int>(module.functions.size()) - 1, {}};
  std::vector<Frame> stack{{entry, {}}};
  while (!stack.empty()) {
    Frame& frame = stack.back();
    const Graph& function = module.functions[frame.call.first];
    if (std::ssize(frame.values) == function.size()) {
      std::vector<NodeId>& outputs = results[frame.call];
      for (const Output& output : function.outputs) outputs.push_back(frame.values[output.node]);
      stack.pop_back();
      continue;
    }

    const Node& node = function[static_cast<NodeId>(frame.values.size())];
    std::vector<NodeId> operands;
    for (const NodeId operand : node.operands) operands.push_back(frame.values[operand]);
    if (const auto* call = node.as<op::Call>()) {
      CallKey key{call->callee, std::move(operands)};
      if (const auto done = results.find(key); done != results.end()) {
        frame.values.push_back(done->second[call->result]);
      } else {
        stack.push_back({std::move(key), {}});
      }
    } else if (node.is<op::Parameter>() && stack.size() > 1) {
      frame.values.push_back(frame.call.second[node.as<op::Parameter>()->index]);
    } else {
      std::vector<Value> values;
      for (const NodeId operand : operands) values.emplace_back(&builder, operand);
      builder.set_origin(node.origin);
      frame.values.push_back(builder.add(node.op, values).id());
    }
  }
  const std::vector<NodeId>& outputs = results[entry];
  for (size_t i = 0; i < outputs.size(); ++i) builder.output(module.main().outputs[i].name, {&builder, outputs[i]});
  return builder.finish(module.main().name);
}

}  // namespace fusee
