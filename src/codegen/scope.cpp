#include "codegen/scope.h"

#include <algorithm>
#include <bit>
#include <unordered_map>

#include "codegen/emitter_ir.h"
#include "support/error.h"

namespace fusee::codegen {
namespace {

constexpr uint64_t kColumnBit = uint64_t{1} << kColumn;

/// A sum of at least this many symbols is emitted as a loop over a table, since LLVM's compile time is superlinear in a
/// basic block's length.
constexpr size_t kLongSum = 16;

bool is_long_sum(const Dim& dim) {
  const auto is_symbol = [](const Term& term) {
    return term.factors.size() == 1 && term.factors[0]->kind == Atom::Kind::kSymbol;
  };
  return dim.terms().size() >= kLongSum && dim.offset() == 0 && std::ranges::all_of(dim.terms(), is_symbol);
}

/// The same value, with each long sum that is a factor of some terms as one atom.
Dim with_long_sums_as_atoms(const Dim& dim) {
  if (dim.terms().size() < kLongSum) return dim;
  std::vector<Term> terms{{dim.offset(), {}}};
  std::unordered_map<Dim, std::vector<Term>, DimHash> sums;  // Keyed by their common factor.
  for (const Term& term : dim.terms()) {
    if (term.factors[0]->kind != Atom::Kind::kSymbol) {
      terms.push_back(term);
      continue;
    }
    const Dim rest(std::vector{Term{1, {term.factors.begin() + 1, term.factors.end()}}});
    sums[rest].push_back({term.coefficient, {term.factors[0]}});
  }
  for (auto& [rest, sum] : sums) {
    if (sum.size() >= kLongSum) sum = {{1, {make_atom(Atom::Kind::kWithin, 0, Dim(sum), INT64_MAX)}}};
    for (Term& term : sum) {
      if (!rest.is_constant()) std::ranges::copy(rest.terms()[0].factors, std::back_inserter(term.factors));
      terms.push_back(std::move(term));
    }
  }
  return Dim(std::move(terms));
}

Val load_spaced(Ptr first, Val stride, const Lanes& lanes, Val guard) {
  if (known(stride) == 1) return load(first, lanes.count, both(guard, lanes.mask));
  Emitter& e = *first.emitter;
  if (guard || !lanes.is_fixed())
    return gather(first, e.lane_numbers(DType::kI64, lanes.count) * stride, both(guard, lanes.mask));
  // Plain loads beat the gather instruction, and need no vector of addresses.
  Val result = e.constant(first.dtype, int64_t{0}, lanes.count);
  for (int i = 0; i < lanes.count - lanes.masked; ++i) result = with_lane(result, i, load(first + stride * i));
  return result;
}

}  // namespace

Val both(Val a, Val b) {
  if (a && b) return a & b;
  return a ? a : b;
}

void Scope::bind(int variable, Val value) {
  invariant((bound_ >> variable & 1) == 0, "a loop variable is bound twice");
  variables_[variable] = value;
  bound_ |= uint64_t{1} << variable;
  if (value.lanes > 1) varying_ |= uint64_t{1} << variable;
}

void Scope::bind(const Lanes& lanes) {
  lanes_ = lanes;
  bind(kColumn, lanes.first + emitter_->lane_numbers(DType::kI64, lanes.count));
}

Scope Scope::with(int variable, Val value) const {
  Scope inner = *this;
  inner.bind(variable, value);
  return inner;
}

Scope Scope::passing_through(Ptr origin) const {
  Scope inner = *this;
  inner.passed_rows_ = origin;
  return inner;
}

Val Scope::operator()(const Dim& dim) {
  // Scalars are summed first, to keep vector instructions few.
  std::array sums = {emitter_->index(0), emitter_->index(0)};
  const Dim short_form = with_long_sums_as_atoms(dim);
  for (const Term& term : short_form.terms()) {
    Val product = emitter_->index(term.coefficient);
    for (const AtomPtr& factor : term.factors) product = product * atom(factor);
    Val& sum = sums[product.lanes > 1 ? 1 : 0];
    sum = sum + product;
  }
  return (sums[0] + dim.offset()) + sums[1];
}

void Scope::hoist(const Dim& dim) {
  const Dim short_form = with_long_sums_as_atoms(dim);
  for (const Term& term : short_form.terms()) {
    for (const AtomPtr& factor : term.factors) {
      if ((factor->indices & ~bound_) == 0) {
        atom(factor);
      } else if (factor->kind != Atom::Kind::kIndex) {
        hoist(factor->a);
        hoist(factor->b);
      }
    }
  }
}

Val Scope::atom(const AtomPtr& atom) {
  if (atom->kind == Atom::Kind::kIndex) {
    invariant(static_cast<bool>(variables_[atom->id]), "a loop variable is used outside its loop");
    return variables_[atom->id];
  }
  const auto found = std::ranges::find_if(
      atoms_, [&](const auto& entry) { return *entry.first == *atom && emitter_->ir().is_available(entry.second); });
  if (found != atoms_.end()) return found->second;
  Val value;
  switch (atom->kind) {
    case Atom::Kind::kSymbol: value = emitter_->size(atom->id); break;
    case Atom::Kind::kFloorDiv: value = quotient(*atom); break;
    case Atom::Kind::kMin: value = min((*this)(atom->a), (*this)(atom->b)); break;
    case Atom::Kind::kMax: value = max((*this)(atom->a), (*this)(atom->b)); break;
    default: value = is_long_sum(atom->a) ? long_sum(atom->a) : (*this)(atom->a);
  }
  atoms_.emplace_back(atom, value);
  return value;
}

Val Scope::long_sum(const Dim& sum) {
  if (emitter_->target().is_gpu()) {  // Its sizes are parameters, which cannot be indexed.
    Val total = emitter_->index(0);
    for (const Term& term : sum.terms()) total = total + emitter_->size(term.factors[0]->id) * term.coefficient;
    return total;
  }
  std::vector<int64_t> pairs;
  for (const Term& term : sum.terms()) pairs.insert(pairs.end(), {term.factors[0]->id, term.coefficient});
  const Ptr table = emitter_->table(pairs);
  const Ptr sizes = emitter_->sizes();
  return emitter_->fold(0, std::ssize(pairs), 2, {emitter_->index(0)}, [&](Val i, const Vals& total) {
    return Vals{total[0] + load(sizes + load(table + i)) * load(table + i + 1)};
  })[0];
}

Val Scope::quotient(const Atom& atom) {
  const Val a = (*this)(atom.a);
  if (atom.b.is_constant() && std::has_single_bit<uint64_t>(atom.b.constant())) {
    return a >> std::countr_zero<uint64_t>(atom.b.constant());
  }
  Val b = (*this)(atom.b);
  // A GPU has no 64-bit multiplier, and a division by a constant is a multiplication.
  if (emitter_->target().is_gpu() && provably_within(atom.a, INT32_MAX) && provably_within(atom.b - 1, INT32_MAX))
    return convert(convert(a, DType::kU32) / convert(b, DType::kU32), DType::kI64);
  b = select(equal(b, 0), 1, b);
  const Val truncated = a / b;
  if (provably_le(0, atom.a) && provably_le(0, atom.b)) return truncated;
  return truncated - convert(not_equal(truncated * b, a) & ((a ^ b) < 0), DType::kI64);
}

Ptr Scope::buffer(int slot) {
  if (slot == kPassedInScratch) return passed_rows_;
  const Kernel::Buffer& buffer = kernel_->buffers[slot];
  Ptr start =
      buffer.scratch_offset ? scratch(*buffer.scratch_offset, buffer.dtype) : emitter_->buffer(slot, buffer.dtype);
  start.is_aligned = slot < 64 && (aligned_ >> slot & 1) != 0;
  return start;
}

std::optional<std::pair<Ptr, Val>> Scope::evenly_spaced(Ptr base, const Dim& position) {
  const std::optional<Dim> step = stride_along(position, kColumn);
  if ((position.indices() & varying_) != kColumnBit || !step) return std::nullopt;
  const Val stride = (*this)(*step);
  const Dim rest = substitute_index(position, kColumn, 0);
  return std::pair(base + (*this)(rest - rest.offset()) + lanes_.first * stride + rest.offset(), stride);
}

Val Scope::read(Ptr base, const Dim& position, Val guard) {
  if ((position.indices() & varying_) == 0) {
    if (guard && guard.lanes > 1) guard = any(both(guard, lanes_.mask));
    return load(base + (*this)(position), 1, guard);
  }
  if (guard && guard.lanes == 1) {
    Scope guarded = *this;
    return emitter_->branch(
        guard, [&] { return Vals{guarded.read(base, position)}; },
        [&] { return Vals{emitter_->constant(base.dtype, int64_t{0}, lanes_.count)}; })[0];
  }
  if (const auto spaced = evenly_spaced(base, position))
    return load_spaced(spaced->first, spaced->second, lanes_, guard);
  return gather(base, (*this)(position), both(guard, lanes_.mask));
}

void Scope::write(Ptr base, const Dim& position, Val value) {
  // Where every lane has the same position, only the first lane exists.
  if ((position.indices() & varying_) == 0) return store(base + (*this)(position), lane(value, 0));
  value = splat(value, lanes_.count);
  const auto spaced = evenly_spaced(base, position);
  if (spaced && known(spaced->second) == 1) return store(spaced->first, value, lanes_.mask);
  if (!spaced || !lanes_.is_fixed()) return scatter(base, (*this)(position), value, lanes_.mask);
  for (int i = 0; i < lanes_.count - lanes_.masked; ++i) store(spaced->first + spaced->second * i, lane(value, i));
}

}  // namespace fusee::codegen
