#pragma once

#include <initializer_list>

#include "import/aten/call.h"

// PyTorch's type promotion.
namespace fusee::aten {

/// The dtype that tensors of `a` and `b` are both converted to.
DType promote(DType a, DType b);

/// The dtype in which these arguments meet; those that are None do not count. Tensors of rank 0 matter only if
/// their kind (bool, integer, float) is above that of all tensors with axes, and numbers only if above both.
DType common_dtype(const Call& call, std::initializer_list<Key> keys);
/// The same, but bools and integers become floats.
DType float_dtype(const Call& call, std::initializer_list<Key> keys);

/// The dtype that arithmetic on `dtype` is done in.
constexpr DType compute_dtype(DType dtype) { return is_half(dtype) ? DType::kF32 : dtype; }

/// A tensor for an op that eager refuses to run on integers, widened if it has a half type.
Value float_tensor(const Call& call, Key key);
/// An operand of a product, widened. Nothing is promoted: it must have `rank`, and the first argument's dtype.
Value factor(const Call& call, Key key, int rank);

}  // namespace fusee::aten
