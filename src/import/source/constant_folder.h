// Evaluates nodes during an import, for ops that need a tensor's values, such as a shape that is computed as a tensor.
#pragma once

#include <functional>
#include <optional>
#include <unordered_map>

#include "graph/builder.h"
#include "import/source/assumptions.h"
#include "shape/tensor.h"

namespace fusee {

/// A tensor's elements: numbers, or whole numbers that depend on symbols.
struct Known {
  Tensor tensor;
  std::vector<Dim> dims;  ///< If not empty, these are the elements, and `tensor` gives only the dtype and shape.
  int64_t divisor = 1;    ///< Floats are `dims` over this.
};

/// Thrown when importing the body of a branch or a loop needs values that are known only when the body runs. The
/// importer must then choose the branch or unroll the loop itself, or refuse it.
struct VariesInBody {};

/// Finds the values of nodes while a graph is built. It turns shapes that are computed as tensors into Dims.
class ConstantFolder {
 public:
  /// How far the folder goes for a value.
  enum class Reach : uint8_t {
    kPeek,      ///< Only small values that follow from the file alone.
    kSymbolic,  ///< Any that follows from the file and from sizes. That may add guards.
    kInsist,    ///< It may also read the values of inputs, or throw Restart or VariesInBody.
  };

  /// The elements of a parameter. Without `insist` it gives null for an input; with it, it may throw NeedsValues.
  using Reader = std::function<const void*(const op::Parameter&, bool insist)>;

  ConstantFolder(Assumptions& assumptions, Reader read) : assumptions_(assumptions), read_(std::move(read)) {}

  // The value of x, or null if it is out of reach.
  const Known& insist(Value x) { return *find(x, Reach::kInsist); }
  const Known* peek(Value x) { return find(x, Reach::kPeek); }

  /// The elements of x as Dims, if they are whole numbers that Reach::kSymbolic finds.
  std::optional<std::vector<Dim>> symbolic_dims(Value x);
  /// Makes `size` the value of an integer of one element, from now on.
  void learn(Value x, const Dim& size);

  /// Forgets all that was found since count() was `count`, as when the guards behind it are dropped.
  void forget_since(size_t count);
  size_t count() const { return order_.size(); }

  /// As insist(), but gives the elements as Dims, or as a tensor of plain numbers.
  std::vector<Dim> dims(Value x);
  const Tensor& tensor(Value x);

 private:
  using Operands = std::vector<const Known*>;

  /// A loop's result as a graph of its own, whose parameters stand for the nodes that it reads from outside.
  struct Detached {
    Graph graph;
    std::vector<NodeId> inputs;
  };

  const Known* find(Value x, Reach reach);
  std::span<const NodeId> needs(Value x, Reach reach);
  void remember(NodeId id, Known known);
  Known follow(NodeId id, const Operands& needed) const;
  static Detached detach(Value result);
  std::optional<Known> compute(const Node& node, const Operands& operands, Reach reach);
  std::optional<Known> scale_or_round(const Node& node, const Operands& operands, Reach reach);
  bool stays_within(const Dim& value, int64_t limit, Reach reach);
  std::optional<Dim> compare(ScalarOp op, const Dim& a, const Dim& b);
  std::optional<Dim> combine(ScalarOp op, DType dtype, std::span<const Dim> operands, Reach reach);
  std::optional<std::vector<Dim>> compute_dims(const Node& node, const Operands& operands, Reach reach);

  Assumptions& assumptions_;
  Reader read_;
  std::unordered_map<NodeId, Known> known_;
  std::unordered_map<NodeId, Detached> detached_;
  std::vector<NodeId> order_;                 ///< In which the values became known.
  std::unordered_map<NodeId, Reach> opaque_;  ///< For a node that was out of reach, the furthest that was tried.
};

}  // namespace fusee
