// The graph IR: nodes, functions (Graph) and modules. graph/op.h lists the kinds of node.
#pragma once

#include <string>
#include <vector>

#include "graph/op.h"

namespace fusee {

using NodeId = int;

/// Where a node came from. It is not part of the node's identity.
struct Origin {
  std::string op;      ///< "aten.addmm"
  std::string module;  ///< "encoder.layer.0.output.dense"
  bool operator==(const Origin&) const = default;
};

/// "aten.addmm in encoder.layer.0.output.dense", or as much of that as is known.
std::string to_string(const Origin& origin);

struct Node {
  Op op;
  std::vector<NodeId> operands;
  Type type;
  Origin origin;

  template <class T>
  const T* as() const {
    return std::get_if<T>(&op);
  }
  template <class T>
  bool is() const {
    return std::holds_alternative<T>(op);
  }
  bool is(ScalarOp scalar) const { return is<op::Elementwise>() && as<op::Elementwise>()->op == scalar; }
  bool may_fault() const { return fusee::may_fault(op, type.dtype); }
};

struct Output {
  std::string name;
  NodeId node = 0;
};

/// A pure function, made by a Builder. Operands come before their users, and no two nodes are equal unless their op
/// is_unique().
struct Graph {
  std::string name = "main";
  std::vector<Symbol> symbols;
  std::vector<Node> nodes;
  std::vector<NodeId> parameters;
  std::vector<Output> outputs;

  const Node& operator[](NodeId id) const { return nodes[id]; }
  NodeId size() const { return static_cast<NodeId>(nodes.size()); }
};

/// Functions that share their symbols. Each calls only earlier ones, and the last is the entry point.
struct Module {
  std::vector<Graph> functions;

  const Graph& main() const { return functions.back(); }
};

/// For each node, how many operands and outputs name it.
std::vector<int> count_uses(const Graph& graph);

}  // namespace fusee
