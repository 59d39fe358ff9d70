// Turns in-place writes, also through views, into nodes of the pure graph.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "import/aten/importer.h"

namespace fusee::aten {

/// An argument of an op, or an item of an argument that is a list.
struct OperandPlace {
  size_t argument = 0;
  std::optional<size_t> item;
};

/// Tracks which tensors share memory. A write gives a new Value to the written tensor, to its base, and to every other
/// view of that base.
class Aliases {
 public:
  using Id = int;
  /// Applies the view op again, to an i64 tensor with the base's shape. It is called only after a write.
  using Replay = std::function<Value(Value base)>;

  /// A tensor with memory of its own.
  Id add(Value value);
  Id add_view(Id base, Value value, Replay replay);
  /// Adds result `index` of the view op `call`. The op's `operand` is the tensor `base`.
  Id add_view(Id base, Value value, std::shared_ptr<const Invocation> call, OperandPlace operand, size_t index);

  /// The tensor that owns the memory.
  Id owner(Id id) const { return tensors_[id].owner; }
  bool is_written(Id id) const { return tensors_[owner(id)].writes > 0; }

  Value read(Id id);
  /// `value` has the tensor's shape, and is cast to its dtype.
  void write(Id id, Value value);

 private:
  struct Tensor {
    Value value;
    Id owner = 0;
    Id base = 0;
    int64_t writes = 0;  ///< How many writes to the owner's memory `value` reflects.
    Replay replay;
    std::optional<op::View> place;  ///< This tensor as a view of its base. Computed on first use.
  };

  static void scatter_into(Tensor& owner, const std::vector<op::View>& chain, Value value);
  const op::View& place_of(Tensor& tensor);

  std::vector<Tensor> tensors_;
};

}  // namespace fusee::aten
