#pragma once

#include <unordered_map>
#include <vector>

#include "graph/graph.h"

namespace fusee {

inline constexpr NodeId kNoLoop = -1;
inline constexpr int kMaxLoopDepth = 64;

/// Which loop each node is in: the innermost one that it depends on, and that has not ended on the way.
/// It points at the nodes, which must stay where they are.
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
  /// It stays empty for a graph without loops.
  explicit Nesting(const Graph& graph);

  /// Takes the next node. Throws an Error, and stays as it was, if that breaks a rule of graph/op.h about loops.
  void add(const Node& node);
  NodeId size() const { return static_cast<NodeId>(places_.size()); }

  /// An op::Loop is in itself, and its op::Repeat is outside.
  NodeId loop_of(NodeId id) const { return places_.empty() ? kNoLoop : places_[id].loop; }
  const Loop& operator[](NodeId loop) const { return loops_.at(loop); }
  int depth(NodeId loop) const { return loop == kNoLoop ? 0 : loops_.at(loop).depth; }
  /// Whether `inner` is `loop`, or is inside it.
  bool encloses(NodeId loop, NodeId inner) const;
  /// Whether the node depends on a loop, or on a parameter that is not frozen.
  bool varies(NodeId id) const { return places_[id].varies; }

  /// All of the graph's nodes in an order in which they can run: each loop is followed by its body, and then its end.
  std::vector<NodeId> running_order(const Graph& graph) const;

 private:
  struct Place {
    const Node* node = nullptr;
    NodeId loop = kNoLoop;
    bool varies = false;
  };

  const Node& at(NodeId id) const { return *places_[id].node; }
  NodeId innermost_loop(const Node& node) const;
  NodeId own_loop(const Node& node, size_t operand) const;
  NodeId begin_loop(const Node& node);
  NodeId end_loop(const Node& node);
  NodeId add_result(const Node& node);

  std::vector<Place> places_;
  std::unordered_map<NodeId, Loop> loops_;
};

bool has_loops(const Graph& graph);

/// Whether the node is the constant `true`, which as a loop's condition is never tested.
bool is_always(const Node& condition);

}  // namespace fusee
