#pragma once

#include <limits>
#include <vector>

#include "graph/value.h"

// Running error analysis, which gives each output of a random graph its own tolerance.
namespace fusee::test {

inline constexpr double kUnbounded = std::numeric_limits<double>::infinity();

/// A value, and what is known of its elements for all the inputs that the tests give.
struct Bounded {
  Value value;
  /// Of the magnitude. If it is finite, there are no NaNs either.
  double bound = kUnbounded;
  /// How far a kernel may be from the interpreter. Only a value with none may meet a comparison, a floor or a cast to
  /// an integer, which would turn a last bit into a jump. A value with some holds no NaNs.
  double error = 0;
  /// Whole numbers, whose sums are the same in any order.
  bool whole = false;

  bool exact() const { return error == 0; }
  DType dtype() const { return value.dtype(); }
  const Shape& shape() const { return value.shape(); }
  /// The same elements, arranged as `moved`.
  Bounded as(Value moved) const { return {moved, bound, error, whole}; }
};

/// The relative error of one rounding, in a kernel and in the interpreter together.
double epsilon(DType dtype);
/// The error of adding `count` terms of at most `bound` each, in any order, relative to an exact sum.
double summation_error(DType dtype, double count, double bound);

Bounded number(const Bounded& like, double value);

/// A float, changed if need be so that it has no NaN and no magnitude above `limit`.
Bounded tame(const Bounded& x, double limit);
/// Tames the floats if any is inexact, so that they may meet.
void harmonize(std::vector<Bounded>& values);
/// `value`, each of whose elements is one from the harmonized `sources`.
Bounded mixture(Value value, const std::vector<Bounded>& sources);

/// kAdd, kSub, kMul, kMin or kMax, on operands that broadcast.
Bounded arithmetic(ScalarOp op, const Bounded& a, const Bounded& b);
/// A float function that has no jumps, on operands that are first moved to where it is smooth.
Bounded smooth(ScalarOp op, std::vector<Bounded> operands);

bool can_cast(const Bounded& x, DType dtype);
Bounded cast(const Bounded& x, DType dtype);

/// `count` is the most elements that one result combines.
Bounded reduce(ReduceKind kind, Bounded x, const std::vector<int>& axes, double count);
Bounded scan(ReduceKind kind, Bounded x, int axis, double count);
/// `value`, whose elements are sums of up to `count` products of the tame `a` and `b`.
Bounded dot_products(Value value, const Bounded& a, const Bounded& b, double count);

}  // namespace fusee::test
