// PyTorch's type promotion, and the dtype checks that many ops share.
#pragma once

#include <initializer_list>

#include "import/aten/call.h"

namespace fusee::aten {

/// The dtype that tensors of `a` and `b` are both converted to.
DType promote(DType a, DType b);

/// The dtype that these arguments are promoted to, ignoring None. Tensors of rank 0 matter only if their kind (bool,
/// integer, float) is above that of all tensors with axes, and numbers only if theirs is above both.
DType common_dtype(const Call& call, std::initializer_list<Key> keys);
/// Like common_dtype(), but bools and integers become the default float dtype.
DType float_dtype(const Call& call, std::initializer_list<Key> keys);

/// The dtype that arithmetic on `dtype` is done in.
constexpr DType compute_dtype(DType dtype) { return is_half(dtype) ? DType::kF32 : dtype; }

/// A tensor for an op that eager refuses to run on integers, widened if it has a half type.
Value float_tensor(const Call& call, Key key);
/// An operand of a matmul or convolution, with half types widened to f32. There is no promotion: the operand must have
/// `rank`, and the first argument's dtype.
Value factor(const Call& call, Key key, int rank);

}  // namespace fusee::aten
