#include "import/source/assumptions.h"

#include <algorithm>

#include "shape/solve.h"

namespace fusee {

void add_symbols(const Dim& dim, std::set<int>& symbols) {
  for (const Term& term : dim.terms()) {
    for (const AtomPtr& atom : term.factors) {
      if (atom->kind == Atom::Kind::kSymbol) symbols.insert(atom->id);
      add_symbols(atom->a, symbols);
      add_symbols(atom->b, symbols);
    }
  }
}

bool Assumptions::at_most(const Dim& a, const Dim& b) {
  const bool holds = example(a) <= example(b);
  if (a.is_constant() && b.is_constant()) return holds;
  add({holds ? b - a : a - b - 1, 1,
       fmt::format("the model was compiled for {} {} {}", to_string(a, names_), holds ? "<=" : ">",
                   to_string(b, names_))});
  return holds;
}

bool Assumptions::add(Requirement guard) {
  if (example(guard.slack) < 0) return false;
  if (!provably_le(0, guard.slack) && slacks_.insert(guard.slack).second) guards_.push_back(std::move(guard));
  return true;
}

void Assumptions::insist(const Requirement& guard) {
  require(add(guard), "{}", guard.failure);
  limits_.insert(guard.slack);
}

bool Assumptions::has_only_limits() const {
  return std::ranges::all_of(guards_, [&](const Requirement& guard) { return limits_.contains(guard.slack); });
}

bool Assumptions::same(const Dim& a, const Dim& b) {
  if (a == b) return true;
  if (example(a) != example(b)) return example(a) < example(b) ? at_most(b, a) : at_most(a, b);
  return at_most(a, b) && at_most(b, a);
}

void Assumptions::make_same(const Dim& a, const Dim& b) const {
  if (example(a) == example(b)) return;
  for (const int symbol : open_) {
    if (const std::optional<int64_t> size = size_that_zeroes(a - b, symbol, sizes_))
      throw SizeFound{symbol, *size};  // NOLINT(misc-throw-by-value-catch-by-reference)
  }
}

int64_t Assumptions::fix(const Dim& dim) {
  if (dim.is_constant()) return dim.constant();
  Restart restart;
  add_symbols(dim, restart.symbols);
  throw restart;  // NOLINT(misc-throw-by-value-catch-by-reference)
}

}  // namespace fusee
