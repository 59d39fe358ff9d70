#include "cuda/vectors.h"

#include <algorithm>

namespace fusee::cuda {
namespace {

constexpr BufferId kMostAlignedBuffers = 64;

Dim element_of(const VectorAxis& axis) {
  return Dim::index(kVector, axis.vectors()) * axis.lanes + Dim::index(kColumn, axis.lanes);
}

/// The term without its loop variables.
Dim step_of(const Term& term) {
  Term step{term.coefficient, {}};
  std::ranges::copy_if(term.factors, std::back_inserter(step.factors),
                       [](const AtomPtr& atom) { return atom->indices == 0; });
  return Dim(std::vector{step});
}

}  // namespace

Formula VectorAxis::split(const Formula& formula) const {
  Formula result = formula.with(variable, element_of(*this));
  // If the ends of a range fall between vectors, the first lane speaks for all. A load that it guards then stays whole.
  for (Expr& expr : result.exprs) {
    if (expr.kind != Expr::Kind::kInRange || stride_along(expr.position, kColumn) != Dim(1)) continue;
    const Dim first = substitute_index(expr.position, kColumn, 0);
    if (mod(first, lanes) == 0 && mod(expr.extent, lanes) == 0) expr.position = first;
  }
  return result;
}

ElementStore VectorAxis::split(const ElementStore& store) const {
  return {split(store.value),
          {store.target.buffer, substitute_index(store.target.position, variable, element_of(*this))}};
}

codegen::Lanes all_lanes(Emitter& e, int lanes) { return {e.index(0), lanes}; }

void Alignment::add(const VectorAxis& axis, const Formula& formula) {
  add_multiple({axis.extent, axis.lanes, kNoBuffer});
  for (const Expr& expr : formula.exprs) {
    if (expr.kind == Expr::Kind::kLoad) add_access({expr.buffer, expr.position}, axis.lanes);
  }
}

void Alignment::add(const VectorAxis& axis, const ElementStore& store) {
  add(axis, store.value);
  add_access(store.target, axis.lanes);
}

void Alignment::add_access(const Access& access, int lanes) {
  if (access.buffer >= kMostAlignedBuffers || lanes == 1 || stride_along(access.position, kColumn) != Dim(1)) return;
  contiguous_ |= uint64_t{1} << access.buffer;
  const Dim first = substitute_index(access.position, kColumn, 0);
  Dim start = first.offset();
  for (const Term& term : first.terms()) {
    if (const Dim whole(std::vector{term}); whole.indices() == 0) {
      start += whole;
    } else {
      add_multiple({step_of(term), lanes, access.buffer});
    }
  }
  add_multiple({start, lanes, access.buffer});
}

void Alignment::add_multiple(const Multiple& multiple) {
  const Dim rest = mod(multiple.size, multiple.lanes);
  if (rest == 0) return;
  if (rest.is_constant() && multiple.buffer != kNoBuffer) never_aligned_ |= uint64_t{1} << multiple.buffer;
  if (std::ranges::find(multiples_, multiple) == multiples_.end()) multiples_.push_back(multiple);
}

bool Alignment::is_aligned(BufferId buffer) const {
  return buffer < kMostAlignedBuffers && ((contiguous_ & ~never_aligned_) >> buffer & 1) != 0;
}

Val Alignment::holds(Scope& scope, const Kernel& kernel) const {
  Val stray_bits = scope.emitter().index(0);
  for (const auto& [size, lanes, buffer] : multiples_) {
    if (buffer != kNoBuffer && !is_aligned(buffer)) continue;
    if (size.is_constant()) return scope.emitter().constant(DType::kBool, int64_t{0});
    stray_bits = stray_bits | (scope(size) & (lanes - 1));
  }
  for (BufferId buffer = 0; buffer < std::min<BufferId>(std::ssize(kernel.buffers), kMostAlignedBuffers); ++buffer) {
    if (is_aligned(buffer) && !kernel.buffers[buffer].scratch_offset)
      stray_bits = stray_bits | (address_of(scope.buffer(buffer)) & (kVectorBytes - 1));
  }
  return equal(stray_bits, 0);
}

Scope Alignment::assumed_in(const Scope& scope) const {
  Scope aligned = scope;
  aligned.assume_aligned(contiguous_ & ~never_aligned_);
  return aligned;
}

bool starts_contiguously(const Dim& position, Variable variable) {
  const auto at = [&](int64_t value) {
    return substitute(position, [&](const Atom& atom) -> std::optional<Dim> {
      // A divisor that is a symbol counts as large.
      if (atom.kind == Atom::Kind::kSymbol) return 64;
      return atom.id == variable ? value : 0;
    });
  };
  return at(1) - at(0) == 1;
}

}  // namespace fusee::cuda
