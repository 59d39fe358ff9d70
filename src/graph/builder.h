// The Builder, which makes a Graph node by node, and Value, the handle of a node under construction.
#pragma once

#include <deque>
#include <span>
#include <string>
#include <unordered_map>
#include <vector>

#include "graph/graph.h"
#include "graph/nesting.h"

namespace fusee {

class Builder;

/// A node in a Builder. graph/value.h has the functions that make more.
class Value {
 public:
  Value() = default;
  Value(Builder* builder, NodeId id) : builder_(builder), id_(id) {}

  explicit operator bool() const { return builder_ != nullptr; }
  Builder& builder() const { return *builder_; }
  NodeId id() const { return id_; }

  /// References stay valid while the builder grows.
  const Node& node() const;
  Value operand(size_t i) const { return {builder_, node().operands[i]}; }
  const Type& type() const { return node().type; }
  DType dtype() const { return type().dtype; }
  const Shape& shape() const { return type().shape; }
  int rank() const { return type().rank(); }
  /// A negative axis counts from the end.
  const Dim& size(int axis) const { return shape().at(axis < 0 ? axis + rank() : axis); }

 private:
  Builder* builder_ = nullptr;
  NodeId id_ = -1;
};

/// Makes a Graph. It infers and checks each node's type, and interns nodes: adding a duplicate returns the existing
/// one.
class Builder {
 public:
  explicit Builder(std::vector<Symbol> symbols = {}) : symbols_(std::move(symbols)) {}
  Builder(const Builder&) = delete;
  Builder& operator=(const Builder&) = delete;

  Dim symbol(std::string name, int64_t hint, Symbol::Kind kind = Symbol::Kind::kGiven);
  const std::vector<Symbol>& symbols() const { return symbols_; }

  /// Adds the graph's next input.
  Value parameter(std::string name, Type type, bool frozen = false);
  /// Adds exactly this node, with no simplification. An op::Parameter's index must be the next one.
  Value add(Op op, std::span<const Value> operands = {});
  Value add(Op op, std::initializer_list<Value> operands) { return add(std::move(op), std::span(operands)); }
  void output(std::string name, Value value);

  /// Sets the origin of the nodes that are added from now on.
  void set_origin(Origin origin) { origin_ = std::move(origin); }
  const Origin& origin() const { return origin_; }

  /// Makes the nodes that are added from now on part of this op::Loop's body, or of no body with kNoLoop. A node that
  /// does not depend on the loop would be hoisted out of it, so an op::Capture pins those that must stay inside: nodes
  /// that can fault and, in a branch, all work on values that vary. A new loop is nested in this one.
  void set_body(NodeId loop) { body_ = loop; }
  NodeId body() const { return body_; }
  const Nesting& nesting();

  const Node& node(NodeId id) const { return nodes_[id]; }
  NodeId size() const { return static_cast<NodeId>(nodes_.size()); }

  /// Returns the graph of the parameters, the assertions and the nodes that they and the outputs need.
  /// The builder cannot be used afterwards.
  Graph finish(std::string name = "main");

 private:
  Value insert(Op&& op, std::span<const Value> operands);
  std::vector<Value> tied_to_body(const Op& op, std::vector<Value> operands);

  std::vector<bool> live_nodes() const;

  std::vector<Symbol> symbols_;
  std::deque<Node> nodes_;
  std::unordered_multimap<uint64_t, NodeId> interned_;
  std::vector<NodeId> parameters_;
  std::vector<Output> outputs_;
  Origin origin_;
  NodeId body_ = kNoLoop;
  bool has_phases_ = false;
  Nesting nesting_;  ///< Empty until it is needed.
};

inline const Node& Value::node() const { return builder_->node(id_); }

}  // namespace fusee
