// Reconciles symbolic sizes. PyTorch's guards hold facts about symbols that a Dim does not, so two sizes that PyTorch
// knows to be equal may be different expressions. These functions rewrite one expression as the other.
#pragma once

#include "graph/builder.h"

namespace fusee::aten {

/// For two sizes that PyTorch has checked. Throws an Error if they differ even at the sizes that were traced.
void require_same_size(Builder& builder, const Dim& a, const Dim& b);

/// Reshapes x to `shape`, which must be x's own shape, perhaps written with other expressions.
Value conform(Value x, const Shape& shape);
/// Like conform(), for the size of one axis.
Value with_size(Value x, int axis, const Dim& size);
/// Like conform(), for an x that broadcasts to `shape`. x keeps its rank and its sizes of 1.
Value align(Value x, const Shape& shape);
Value expand(Value x, const Shape& shape);
/// The shape that `shapes` broadcast to. Each axis takes its expression from the first shape whose size there is not 1.
Shape common_shape(std::span<const Shape> shapes);
/// Aligns each value with the shape that they all broadcast to, and returns that shape.
Shape align_together(std::span<Value> values);

/// Reshapes a tensor of rank 0 to a vector of one element, as many ops treat it. Returns any other tensor as it is.
Value with_an_axis(Value x);
/// All the elements of x, in row-major order.
Value as_vector(Value x);

/// `index`, plus `size` if it is negative.
Dim wrap_index(const Dim& index, const Dim& size);

}  // namespace fusee::aten
