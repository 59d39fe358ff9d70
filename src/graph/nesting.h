// The loop structure of a flat graph: which loop each node is in, and the rules that loops must obey.
#pragma once

#include <optional>
#include <unordered_map>
#include <vector>

#include "graph/graph.h"

namespace fusee {

inline constexpr NodeId kNoLoop = -1;
inline constexpr int kMaxLoopDepth = 64;

/// Assigns each node to the innermost loop that it depends on, other than through that loop's op::Repeat. A Nesting
/// holds pointers to the nodes, so they must not move.
class Nesting {
 public:
  struct Loop {
    NodeId outer = kNoLoop;
    int depth = 1;
    NodeId end = -1;  ///< Its op::Repeat, once there is one.
    std::vector<NodeId> states;
    std::vector<NodeId> results;  ///< Each op::Final and op::Stacked.
  };

  Nesting() = default;
  /// For a graph without loops, the Nesting stays empty.
  explicit Nesting(const Graph& graph);

  /// Appends the graph's next node. If the node breaks a rule about loops (graph/op.h), throws and changes nothing.
  void add(const Node& node);
  NodeId size() const { return static_cast<NodeId>(places_.size()); }

  /// The innermost loop around a node, or kNoLoop. An op::Loop is inside its own loop, and its op::Repeat is outside.
  NodeId loop_of(NodeId id) const { return places_.empty() ? kNoLoop : places_[id].loop; }
  const Loop& operator[](NodeId loop) const { return loops_.at(loop); }
  int depth(NodeId loop) const { return loop == kNoLoop ? 0 : loops_.at(loop).depth; }
  /// Whether `inner` is `loop`, or is inside it.
  bool encloses(NodeId loop, NodeId inner) const;
  /// Whether the node depends on a loop, on a size from data, or on a parameter that is not frozen.
  bool varies(NodeId id) const { return places_[id].varies; }
  /// The node that defines a symbol, if one does.
  std::optional<NodeId> definition_of(int symbol) const;

  /// All of the graph's nodes in an order in which they can run: each loop is followed by its body, and then its end.
  std::vector<NodeId> running_order(const Graph& graph) const;

 private:
  struct Place {
    const Node* node = nullptr;
    NodeId loop = kNoLoop;
    bool varies = false;
  };

  const Node& at(NodeId id) const { return *places_[id].node; }
  /// The nodes that define the symbols which `node` uses.
  std::vector<NodeId> definitions_for(const Node& node) const;
  NodeId innermost_loop(const Node& node) const;
  NodeId own_loop(const Node& node, size_t operand) const;
  NodeId begin_loop(const Node& node);
  NodeId end_loop(const Node& node);
  NodeId add_result(const Node& node);

  std::vector<Place> places_;
  std::unordered_map<NodeId, Loop> loops_;
  std::unordered_map<int, NodeId> definitions_;
};

/// Whether the graph has any node that is_control().
bool has_loops(const Graph& graph);

/// Whether the node is the constant `true`, which as a loop's condition is never tested.
bool is_always(const Node& condition);

}  // namespace fusee
