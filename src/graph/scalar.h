// The reference semantics of the scalar ops, shared by the interpreter and by constant folding.
#pragma once

#include <span>

#include "graph/scalar_op.h"

namespace fusee {

/// `value` as an element of `to`, by the rules of ScalarOp::kCast.
Scalar convert(Scalar value, DType to);

/// `op` on `operands`, of which the last has the dtype `source`, rounded or wrapped to `result`.
/// Throws where can_fault says.
Scalar apply(ScalarOp op, DType source, DType result, std::span<const Scalar> operands);

/// The order of op::Sort, in which NaN is the greatest.
bool comes_before(DType dtype, Scalar a, Scalar b);

Scalar load_scalar(const void* elements, DType dtype, int64_t position);
void store_scalar(void* elements, DType dtype, int64_t position, Scalar value);

/// The bits of the int64_t or the double, which tell -0.0 from 0.0.
uint64_t bits_of(Scalar value);

}  // namespace fusee
