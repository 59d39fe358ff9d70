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

/// A new graph in which each node is what `rule` gives for it, or a copy where that is an empty Value.
/// `output`, if given, has the last word on each output.
Graph rewrite(const Graph& graph, const std::function<Value(const Site&)>& rule,
              const std::function<Value(size_t index, Value)>& output = {});

/// x as a view: its own op if it is one, else the view of all of it.
op::View as_view(const Node& x);
inline op::View as_view(Value x) { return as_view(x.node()); }

}  // namespace fusee
