#include <map>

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

}  // namespace

Graph inline_calls(const Module& module) {
  if (module.functions.size() == 1) return module.main();
  Builder builder(module.main().symbols);
  std::map<CallKey, std::vector<NodeId>> results;
  const CallKey entry{static_cast<int>(module.functions.size()) - 1, {}};
  std::vector<Frame> stack{{entry, {}}};
  for (int64_t visited = 0; !stack.empty(); ++visited) {
    Frame& frame = stack.back();
    const Graph& function = module.functions[frame.call.first];
    require(visited < kMaxInlinedNodes, "the calls of {} expand to more than {} nodes", module.main().name,
            kMaxInlinedNodes);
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
