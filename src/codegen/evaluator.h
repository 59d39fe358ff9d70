// Emits the code of a Formula, with loop-invariant values hoisted out of inner loops.
#pragma once

#include <memory>
#include <vector>

#include "codegen/scope.h"

namespace fusee::codegen {

/// Emits each value of a Formula in the outermost loop in which all the variables that it depends on are bound.
class Evaluator {
 public:
  /// Gives the value of a load: one that the kernel still has in registers, or else the result of `read`.
  using LoadCache = std::function<Val(const Expr& load, const std::function<Val()>& read)>;

  Evaluator(const Scope& scope, const Formula& formula, const LoadCache* cache = nullptr);

  /// A copy for the body of an inner loop.
  Evaluator with(int variable, Val value) const;
  Evaluator with(const Lanes& lanes, Val accumulator = {}) const;

  /// The formula's value. Every variable must be bound. The value is a scalar if it is the same in all lanes.
  Val result() const;
  /// The value of an expression whose variables are all bound.
  Val value_of(ExprId id) const { return values_[id]; }
  Scope& scope() { return scope_; }

 private:
  /// A load's address: the part that is known so far, and the rest.
  struct Address {
    Ptr base;
    Dim rest;
  };

  void advance(ExprId end);
  void advance_address(ExprId id);
  Val emit(ExprId id);
  Val check_index(ExprId id);
  Val fold(ExprId id);
  Val active_lanes(ExprId id) const;
  bool varies(ExprId id) const { return ((*dependencies_)[id] >> kColumn & 1) != 0; }

  Scope scope_;
  const Formula* formula_;
  const LoadCache* cache_;
  std::shared_ptr<const std::vector<uint64_t>> dependencies_;
  std::vector<Val> values_;
  std::vector<Address> addresses_;
  Val accumulator_;
};

}  // namespace fusee::codegen
