// The driver of most passes: it rebuilds a graph node by node, and lets a rule replace each node.
#pragma once

#include <functional>
#include <vector>

#include "graph/value.h"

namespace fusee {

/// One node of the graph being rewritten, with its operands in the new graph.
struct Site {
  NodeId id;
  const Node& node;
  Builder& builder;
  std::vector<Value> operands;

  /// The same op on the new operands.
  Value copy() const;
};

/// A new graph in which each node is replaced by the result of `rule`, or is copied if that is an empty Value.
/// `output`, if given, then replaces each output, and may change its type.
Graph rewrite(const Graph& graph, const std::function<Value(const Site&)>& rule,
              const std::function<Value(size_t index, Value)>& output = {});

/// Separates the source ops in the origin of a node that does the work of several.
inline constexpr std::string_view kOpSeparator = " + ";

/// The origin for what replaces `old`. It names the source ops of all that `old` needs and the `kept` values do not.
Origin merged_origin(Value old, std::initializer_list<Value> kept);

/// x as a view: its own op if it is one, else the view of all of it.
op::View as_view(const Node& x);
inline op::View as_view(Value x) { return as_view(x.node()); }

}  // namespace fusee
