// Evaluates nodes during an import, for ops that need a tensor's values, such as a shape that is computed as a tensor.
#pragma once

#include <functional>
#include <optional>
#include <unordered_map>
#include <unordered_set>

#include "graph/builder.h"
#include "import/source/assumptions.h"
#include "shape/tensor.h"

namespace fusee {

/// A tensor's elements: numbers, or whole numbers that depend on symbols.
struct Known {
  Tensor tensor;
  std::vector<Dim> dims;  ///< If not empty, these are the elements, and `tensor` gives only the dtype and shape.
};

/// Thrown when importing the body of a branch or a loop needs values that are known only when the body runs. The
/// importer must then choose the branch or unroll the loop itself, or refuse it.
struct VariesInBody {};

/// Finds the values of nodes while a graph is built. It turns shapes that are computed as tensors into Dims.
class ConstantFolder {
 public:
  /// The elements of a parameter. Without `insist` it gives null for an input; with it, it may throw NeedsValues.
  using Reader = std::function<const void*(const op::Parameter&, bool insist)>;

  ConstantFolder(Assumptions& assumptions, Reader read) : assumptions_(assumptions), read_(std::move(read)) {}

  /// The value of x, at any cost: this may add guards, read the values of inputs, or throw Restart or VariesInBody.
  const Known& insist(Value x) { return *find(x, true); }
  /// The value of x if it is small and follows from the file alone, and else null.
  const Known* peek(Value x) { return find(x, false); }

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

  const Known* find(Value x, bool insist);
  std::span<const NodeId> needs(Value x, bool insist);
  Known follow(NodeId id, const Operands& needed) const;
  static Detached detach(Value result);
  std::optional<Known> compute(const Node& node, const Operands& operands, bool insist);
  std::optional<Dim> combine(ScalarOp op, DType dtype, std::span<const Dim> operands, bool insist);
  std::optional<std::vector<Dim>> compute_dims(const Node& node, const Operands& operands, bool insist);

  Assumptions& assumptions_;
  Reader read_;
  std::unordered_map<NodeId, Known> known_;
  std::unordered_map<NodeId, Detached> detached_;
  std::unordered_set<NodeId> opaque_;  ///< The nodes that peek() cannot evaluate.
};

}  // namespace fusee
