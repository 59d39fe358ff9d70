// Takes a small tensor apart, so that the elements of a shape can be known although others come from data.
#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "graph/builder.h"
#include "shape/tensor.h"

namespace fusee {

/// The elements of x, which has a constant shape, as values of rank 0. As far as views, concats, gathers and
/// elementwise ops allow, each depends only on the elements that it was made from. `index_at` gives an index that is
/// known.
std::vector<Value> elements_of(Value x, const std::function<std::optional<int64_t>(Value)>& index_at);

/// The value of an integer of rank 0 when the symbols have their hints, if only small tensors lead to it. `read` gives
/// the elements of a parameter, or null.
std::optional<int64_t> value_at_hints(Value x, const std::function<const void*(const op::Parameter&)>& read);

}  // namespace fusee
