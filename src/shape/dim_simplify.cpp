// Division, minimum and maximum of Dims, simplified by the ranges of their loop variables.
#include <algorithm>
#include <cstdlib>
#include <numeric>
#include <unordered_map>

#include "shape/dim.h"
#include "shape/integer.h"

namespace fusee {
namespace {

using Kind = Atom::Kind;

bool nonnegative(const Dim& dim);

/// Whether an atom is never negative.
bool nonnegative(const Atom& atom) {
  switch (atom.kind) {
    case Kind::kFloorDiv:
    case Kind::kMin: return nonnegative(atom.a) && nonnegative(atom.b);
    case Kind::kMax: return nonnegative(atom.a) || nonnegative(atom.b);
    default: return true;
  }
}

std::optional<Dim> bound(const Dim& dim, bool upper);

std::optional<Dim> bound(const AtomPtr& atom, bool upper) {
  if (atom->indices == 0) return Dim(atom);
  if (atom->kind == Kind::kIndex || atom->kind == Kind::kWithin) return upper ? atom->b - 1 : Dim(0);
  const std::optional<Dim> a = bound(atom->a, upper);
  const std::optional<Dim> b = bound(atom->b, upper);
  if (!a || !b) return std::nullopt;
  if (atom->kind == Kind::kMin) return min(*a, *b);
  if (atom->kind == Kind::kMax) return max(*a, *b);
  if (atom->b.indices() != 0 || !nonnegative(atom->b)) return std::nullopt;
  return floor_div(*a, atom->b);
}

/// An upper or lower bound of `dim` in which no loop variable appears, if one can be found.
std::optional<Dim> bound(const Dim& dim, bool upper) {
  if (dim.indices() == 0) return dim;
  Dim sum = dim.offset();
  for (const Term& term : dim.terms()) {
    Dim product = term.coefficient;
    for (const AtomPtr& factor : term.factors) {
      if (term.factors.size() > 1 && !nonnegative(*factor)) return std::nullopt;
      const std::optional<Dim> extreme = bound(factor, upper == (term.coefficient > 0));
      if (!extreme) return std::nullopt;
      product *= *extreme;
    }
    sum += product;
  }
  return sum;
}

bool all_terms_nonnegative(const Dim& dim) {
  return dim.offset() >= 0 && std::ranges::all_of(dim.terms(), [](const Term& term) {
           return term.coefficient > 0 &&
                  std::ranges::all_of(term.factors, [](const AtomPtr& atom) { return nonnegative(*atom); });
         });
}

/// The greatest common divisor that fits an int64_t. std::gcd would overflow by negating INT64_MIN.
int64_t common_divisor(int64_t a, int64_t b) {
  return std::gcd(a == INT64_MIN ? a / 2 : a, b == INT64_MIN ? b / 2 : b);
}

bool divides_by_constant(const Atom& atom) {
  return atom.kind == Kind::kFloorDiv && atom.b.is_constant() && atom.b.constant() > 0;
}

/// Tries to prove `dim` >= 0, for a Dim without loop variables, by replacing up to `steps` subtracted atoms with upper
/// bounds. A sliding window's last position is a quotient, so this is what proves that the window stays inside its
/// input.
bool nonnegative_size(const Dim& dim, int steps = 2) {
  if (all_terms_nonnegative(dim)) return true;
  if (steps == 0) return false;
  return std::ranges::any_of(dim.terms(), [&](const Term& term) {
    if (term.coefficient > 0 || term.factors.size() != 1) return false;
    const Atom& atom = *term.factors[0];
    const auto holds_with = [&](const Dim& numerator, const Dim& denominator) {
      return nonnegative_size((dim - Dim(std::vector{term})) * denominator + numerator * term.coefficient, steps - 1);
    };
    if (atom.kind == Kind::kMin) return holds_with(atom.a, 1) || holds_with(atom.b, 1);
    constexpr int64_t kSmall = 1 << 16;  // Keeps the products far from overflow.
    if (!divides_by_constant(atom) || atom.b.constant() >= kSmall || dim.offset() <= -kSmall || dim.offset() >= kSmall)
      return false;
    // Nested quotients are merged. With q = floor(a / c), floor((a + d) / (c k)) is at most (q + ceil(d / c)) / k.
    const auto holds_by_inner_quotient = [&](const Term& other) {
      if (other.coefficient < 0 || other.factors.size() != 1) return false;
      const Atom& inner = *other.factors[0];
      if (!divides_by_constant(inner) || atom.b.constant() % inner.b.constant() != 0) return false;
      const Dim shift = atom.a - inner.a;
      return shift.is_constant() &&
             holds_with(Dim(other.factors[0]) + ceil_div(shift, inner.b), atom.b.constant() / inner.b.constant());
    };
    return holds_with(atom.a, atom.b) || std::ranges::any_of(dim.terms(), holds_by_inner_quotient);
  });
}

bool nonnegative(const Dim& dim) {
  if (all_terms_nonnegative(dim)) return true;
  const std::optional<Dim> least = bound(dim, false);
  return least && nonnegative_size(*least);
}

Term leading_term(const Dim& dim) { return dim.is_constant() ? Term{dim.constant(), {}} : dim.terms().front(); }

/// Removes one factor equal to `atom`, if there is one.
bool remove_factor(Term& term, const AtomPtr& atom) {
  const auto found = std::ranges::find_if(term.factors, [&](const AtomPtr& factor) { return *factor == *atom; });
  if (found == term.factors.end()) return false;
  term.factors.erase(found);
  return true;
}

std::optional<Term> divide(Term term, const Term& divisor) {
  const int64_t quotient = floor_quotient(term.coefficient, divisor.coefficient);
  if (checked_mul(quotient, divisor.coefficient) != term.coefficient) return std::nullopt;
  term.coefficient = quotient;
  for (const AtomPtr& factor : divisor.factors) {
    if (!remove_factor(term, factor)) return std::nullopt;
  }
  return term;
}

struct Division {
  Dim quotient;
  Dim remainder;
};

/// Polynomial division: a = quotient * b + remainder, for b other than 0.
Division divide(const Dim& a, const Dim& b) {
  const Term lead = leading_term(b);
  Division result{0, a};
  for (bool progress = true; progress;) {
    std::vector<Term> parts;
    for (const Term& term : result.remainder.terms()) {
      if (std::optional<Term> part = divide(term, lead)) parts.push_back(std::move(*part));
    }
    if (b.is_constant()) parts.push_back({floor_quotient(result.remainder.offset(), b.constant()), {}});
    const Dim step(std::move(parts));
    result = {result.quotient + step, result.remainder - step * b};
    progress = step != 0 && b.terms().size() + (b.offset() != 0 ? 1 : 0) > 1;
  }
  return result;
}

/// The largest single term that divides both `term` and every term of `dim`.
Dim common_factor(Term term, const Dim& dim) {
  term.coefficient = common_divisor(term.coefficient, dim.offset());
  if (dim.offset() != 0) term.factors.clear();
  for (Term other : dim.terms()) {
    term.coefficient = common_divisor(term.coefficient, other.coefficient);
    std::erase_if(term.factors, [&](const AtomPtr& factor) { return !remove_factor(other, factor); });
  }
  return Dim(std::vector{term});
}

/// (x * g + y) / (z * g) is x / z when y is in [0, g). This is what frees the innermost loop of divisions.
std::optional<Dim> cancel_common_factor(const Dim& a, const Dim& b) {
  std::vector<Dim> candidates;
  for (const Term& term : a.terms()) {
    candidates.push_back(common_factor(term, b));
    for (const AtomPtr& factor : term.factors) {
      if (factor->kind == Kind::kIndex || factor->kind == Kind::kWithin) candidates.push_back(factor->b);
    }
  }
  for (const Dim& factor : candidates) {
    if (factor.is_constant() && factor.constant() <= 1) continue;
    const std::optional<Dim> rest = exact_div(b, factor);
    if (!rest) continue;
    const Division split = divide(a, factor);
    if (provably_within(split.remainder, factor)) return floor_div(split.quotient, *rest);
  }
  return std::nullopt;
}

/// floor(a / b), where `a` is the remainder of a polynomial division by `b`.
Dim divide_remainder(const Dim& a, const Dim& b) {
  if (a == 0 || provably_within(a, b)) return 0;
  if (provably_within(a + b, b)) return -1;
  if (std::optional<Dim> cancelled = cancel_common_factor(a, b)) return *cancelled;
  const Dim variable = a - a.offset();
  if (const Atom* inner = variable.as_atom(); inner && inner->kind == Kind::kFloorDiv && nonnegative(b)) {
    return floor_div(inner->a + inner->b * a.offset(), inner->b * b);
  }
  return Dim(make_atom(Kind::kFloorDiv, 0, a, b));
}

Dim extremum(Kind kind, const Dim& a, const Dim& b) {
  if (provably_le(a, b)) return kind == Kind::kMin ? a : b;
  if (provably_le(b, a)) return kind == Kind::kMin ? b : a;
  const auto absorbs = [&](const Dim& outer, const Dim& other) {
    const Atom* atom = outer.as_atom();
    return atom && atom->kind == kind && (atom->a == other || atom->b == other);
  };
  if (absorbs(a, b)) return a;
  if (absorbs(b, a)) return b;
  return Dim(a.hash() < b.hash() ? make_atom(kind, 0, a, b) : make_atom(kind, 0, b, a));
}

class Substitution {
 public:
  explicit Substitution(const std::function<std::optional<Dim>(const Atom&)>& replacement)
      : replacement_(replacement) {}

  Dim apply(const Dim& dim) {
    Dim sum = dim.offset();
    for (const Term& term : dim.terms()) {
      Dim product = term.coefficient;
      for (const AtomPtr& factor : term.factors) {
        auto found = done_.find(factor.get());
        if (found == done_.end()) found = done_.emplace(factor.get(), apply(factor)).first;
        product *= found->second;
      }
      sum += product;
    }
    return sum;
  }

 private:
  Dim apply(const AtomPtr& atom) {
    if (atom->kind == Kind::kSymbol || atom->kind == Kind::kIndex) return replacement_(*atom).value_or(Dim(atom));
    Dim a = apply(atom->a);
    if (atom->kind == Kind::kWithin) return a;
    const Dim b = apply(atom->b);
    if (a == atom->a && b == atom->b) return Dim(atom);
    return atom->kind == Kind::kFloorDiv ? floor_div(a, b) : extremum(atom->kind, a, b);
  }

  const std::function<std::optional<Dim>(const Atom&)>& replacement_;
  std::unordered_map<const Atom*, Dim> done_;
};

}  // namespace

Dim floor_div(const Dim& a, const Dim& b) {
  if (a.is_constant() && b.is_constant()) return floor_quotient(a.constant(), b.constant());
  if (b == 0) return 0;
  if (b == 1) return a;
  if (b.is_constant() && b.constant() < 0) return floor_div(-a, -b);
  const Division split = divide(a, b);
  return split.quotient + divide_remainder(split.remainder, b);
}

Dim ceil_div(const Dim& a, const Dim& b) { return floor_div(a + b - 1, b); }
Dim mod(const Dim& a, const Dim& b) { return a - b * floor_div(a, b); }
Dim round_up(const Dim& a, const Dim& multiple) { return ceil_div(a, multiple) * multiple; }

std::optional<Dim> exact_div(const Dim& a, const Dim& b) {
  if (b == 0) return std::nullopt;
  const Division split = divide(a, b);
  return split.remainder == 0 ? std::optional(split.quotient) : std::nullopt;
}

Dim min(const Dim& a, const Dim& b) { return extremum(Kind::kMin, a, b); }
Dim max(const Dim& a, const Dim& b) { return extremum(Kind::kMax, a, b); }

bool provably_le(const Dim& a, const Dim& b) {
  if (a.is_constant() && b.is_constant()) return a.constant() <= b.constant();
  return nonnegative(b - a);
}

bool provably_within(const Dim& value, const Dim& extent) {
  return nonnegative(value) && provably_le(value + 1, extent);
}

Dim substitute(const Dim& dim, const std::function<std::optional<Dim>(const Atom&)>& replacement) {
  return dim.is_constant() ? dim : Substitution(replacement).apply(dim);
}

Dim substitute_index(const Dim& dim, int id, const Dim& value) {
  if ((dim.indices() >> id & 1) == 0) return dim;
  return substitute(dim, [&](const Atom& atom) {
    return atom.kind == Kind::kIndex && atom.id == id ? std::optional(value) : std::nullopt;
  });
}

Dim without_promises(const Dim& dim) {
  return substitute(dim, [](const Atom&) { return std::optional<Dim>(); });
}

}  // namespace fusee
