#include "import/aten/aliases.h"

#include <algorithm>
#include <map>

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

/// Whether two of the view's elements are one element of its base, as after `expand`, at the sizes that were traced.
bool overlaps_itself(const op::View& place, const Builder& builder) {
  const std::vector<int64_t> traced = hints_of(builder.symbols());
  std::multimap<int64_t, int64_t> sizes;  // By stride.
  for (size_t axis = 0; axis < place.shape.size(); ++axis) {
    if (place.shape[axis] == 0) return false;
    if (place.strides[axis] == 0 && place.shape[axis] != 1) return true;
    sizes.emplace(std::abs(place.strides[axis].evaluate(traced)), place.shape[axis].evaluate(traced));
  }
  int64_t span = 1;
  for (const auto& [stride, size] : sizes) {
    if (size > 1 && stride < span) return true;
    span += std::max<int64_t>(size - 1, 0) * stride;
  }
  return false;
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
  std::vector<op::View> chain;  // From the owner to the tensor.
  for (Id at = id; at != owner(id); at = tensors_[at].base) chain.insert(chain.begin(), place_of(tensors_[at]));
  if (std::ranges::any_of(chain, [&](const op::View& place) { return overlaps_itself(place, value.builder()); }))
    return scatter_into(tensors_[owner(id)], chain, value);

  const int64_t writes = tensors_[owner(id)].writes + 1;
  for (;; id = tensors_[id].base) {
    Tensor& tensor = tensors_[id];
    tensor.value = value;
    tensor.writes = writes;
    if (id == tensor.owner) return;
    value = ops::replace_view(tensors_[tensor.base].value, place_of(tensor), value);
  }
}

// A view that repeats elements cannot pass a write on to its base, as its other copies would put the old values back.
void Aliases::scatter_into(Tensor& owner, const std::vector<op::View>& chain, Value value) {
  const Shape shape = owner.value.shape();
  const Value all = iota(value.builder(), numel(shape));
  Value positions = all;
  for (const op::View& place : chain) positions = view(positions, place);
  const auto* merged = positions.node().as<op::View>();
  const bool repeats = merged && (positions.operand(0).id() != all.id() || overlaps_itself(*merged, value.builder()));
  require<Unsupported>(!repeats || constant_value(value), "it writes to a view whose elements share memory");
  owner.value = reshape(ops::put_slices(reshape(owner.value, all.shape()), 0, positions, value, std::nullopt), shape);
  ++owner.writes;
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
