#pragma once

#include "graph/builder.h"

// PyTorch guards facts about symbols that a Dim does not hold, so sizes that it knows to be equal may differ in form.
namespace fusee::aten {

/// For two sizes that PyTorch has checked. Throws an Error if they differ even at the sizes that were traced.
void require_same_size(const Builder& builder, const Dim& a, const Dim& b);

/// x with `shape`, which is its own in another form.
Value conform(Value x, const Shape& shape);
/// The same for the size of one axis.
Value with_size(Value x, int axis, const Dim& size);
/// The same for an x that broadcasts to `shape`: it keeps its rank and its sizes of 1.
Value align(Value x, const Shape& shape);
Value expand(Value x, const Shape& shape);
/// The shape that these broadcast to, in the form of the first that has each size.
Shape common_shape(std::span<const Shape> shapes);
/// Gives sizes that broadcast against each other one form. Returns the shape that they broadcast to.
Shape align_together(std::span<Value> values);

/// Many ops take a tensor of rank 0 as a vector.
Value with_an_axis(Value x);
/// All the elements of x, in row-major order.
Value as_vector(Value x);

/// `index`, plus `size` if it is negative.
Dim wrap_index(const Dim& index, const Dim& size);

}  // namespace fusee::aten
