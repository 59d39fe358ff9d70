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

/// Tensors that share memory, for graphs that write in place. A write gives a tensor a new Value, and so too its base
/// and all other views of that.
class Aliases {
 public:
  using Id = int;
  /// Applies a view op to an i64 tensor of its base's shape. Only a write calls it.
  using Replay = std::function<Value(Value base)>;

  /// A tensor with memory of its own.
  Id add(Value value);
  Id add_view(Id base, Value value, Replay replay);
  /// Result `index` of `call`, an op that makes a view of its `operand`, which is the tensor `base`.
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
    int64_t writes = 0;  ///< To its memory, that the value shows.
    Replay replay;
    std::optional<op::View> place;  ///< In the base, once a write has needed it.
  };

  const op::View& place_of(Tensor& tensor);

  std::vector<Tensor> tensors_;
};

}  // namespace fusee::aten
