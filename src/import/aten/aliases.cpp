#include "import/aten/aliases.h"

#include "import/aten/sizes.h"
#include "ops/indexing.h"
#include "support/error.h"

namespace fusee::aten {
namespace {

/// The results of a view op, with `base` in the place of one operand.
std::vector<Value> replay(Invocation call, const OperandPlace& operand, Value base) {
  Argument& argument = call.arguments[operand.argument];
  if (operand.item) {
    auto& list = std::get<Argument::List>(argument.value);
    for (Argument& other : list) other = {cast(std::get<Value>(other.value), base.dtype())};
    list[*operand.item] = {base};
  } else {
    argument = {base};
  }
  for (std::optional<Type>& type : call.result_types) {
    if (type) type->dtype = base.dtype();
  }
  return import_op(base.builder(), call);
}

}  // namespace

Aliases::Id Aliases::add(Value value) {
  const Id id = static_cast<Id>(tensors_.size());
  tensors_.push_back({value, id, id});
  return id;
}

Aliases::Id Aliases::add_view(Id base, Value value, Replay replay) {
  tensors_.push_back({value, owner(base), base, tensors_[owner(base)].writes, std::move(replay)});
  return static_cast<Id>(tensors_.size()) - 1;
}

Aliases::Id Aliases::add_view(Id base, Value value, std::shared_ptr<const Invocation> call, OperandPlace operand,
                              size_t index) {
  return add_view(base, value,
                  [=, call = std::move(call)](Value other) { return replay(*call, operand, other)[index]; });
}

Value Aliases::read(Id id) {
  const int64_t writes = tensors_[owner(id)].writes;
  std::vector<Id> stale;
  for (Id at = id; tensors_[at].writes != writes; at = tensors_[at].base) stale.push_back(at);
  for (; !stale.empty(); stale.pop_back()) {
    Tensor& tensor = tensors_[stale.back()];
    tensor.value = view(tensors_[tensor.base].value, place_of(tensor));
    tensor.writes = writes;
  }
  return tensors_[id].value;
}

void Aliases::write(Id id, Value value) {
  const Type type = read(id).type();
  value = conform(cast(value, type.dtype), type.shape);
  const int64_t writes = tensors_[owner(id)].writes + 1;
  for (;; id = tensors_[id].base) {
    Tensor& tensor = tensors_[id];
    tensor.value = value;
    tensor.writes = writes;
    if (id == tensor.owner) return;
    value = ops::replace_view(tensors_[tensor.base].value, place_of(tensor), value);
  }
}

// Replaying the view op on a tensor that holds its own row-major positions shows which elements the op selects.
const op::View& Aliases::place_of(Tensor& tensor) {
  if (tensor.place) return *tensor.place;
  const Value base = tensors_[tensor.base].value;
  const Value positions = iota(base.builder(), base.type().numel());
  const Value viewed = tensor.replay(reshape(positions, base.shape()));
  const auto* place = viewed.node().as<op::View>();
  require<Unsupported>(
      (place ? viewed.operand(0) : viewed).id() == positions.id() && base.dtype() == tensor.value.dtype(),
      "it writes through too complex a view");
  tensor.place = place ? *place : op::View{viewed.shape(), {1}};
  tensor.place->shape = tensor.value.shape();
  return *tensor.place;
}

}  // namespace fusee::aten
