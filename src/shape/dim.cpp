// Polynomial arithmetic, evaluation and printing. Division and bounds are in dim_simplify.cpp.
#include "shape/dim.h"

#include <algorithm>
#include <tuple>

#include "shape/integer.h"
#include "support/error.h"
#include "support/hash.h"

namespace fusee {
namespace {

auto sort_key(const Atom& atom) { return std::tie(atom.kind, atom.id, atom.hash); }

bool atom_less(const AtomPtr& a, const AtomPtr& b) { return sort_key(*a) < sort_key(*b); }

bool same_factors(const Term& a, const Term& b) {
  return std::ranges::equal(a.factors, b.factors, [](const AtomPtr& x, const AtomPtr& y) { return *x == *y; });
}

/// Orders higher degrees first. Multiplying both terms by the same factor keeps their order, which is why polynomial
/// division terminates.
bool term_less(const Term& a, const Term& b) {
  if (a.factors.size() != b.factors.size()) return a.factors.size() > b.factors.size();
  return std::ranges::lexicographical_compare(a.factors, b.factors, atom_less);
}

std::vector<Term> all_terms(const Dim& dim) {
  std::vector<Term> terms(dim.terms().begin(), dim.terms().end());
  if (dim.offset() != 0) terms.push_back({dim.offset(), {}});
  return terms;
}

int64_t evaluate(const Atom& atom, std::span<const int64_t> sizes) {
  switch (atom.kind) {
    case Atom::Kind::kSymbol: invariant(atom.id < std::ssize(sizes), "a size has no value"); return sizes[atom.id];
    case Atom::Kind::kFloorDiv: return floor_quotient(atom.a.evaluate(sizes), atom.b.evaluate(sizes));
    case Atom::Kind::kMin: return std::min(atom.a.evaluate(sizes), atom.b.evaluate(sizes));
    case Atom::Kind::kMax: return std::max(atom.a.evaluate(sizes), atom.b.evaluate(sizes));
    case Atom::Kind::kWithin: return atom.a.evaluate(sizes);
    case Atom::Kind::kIndex: break;
  }
  internal_error("a loop variable has no value outside its kernel");
}

std::string to_string(const Atom& atom, std::span<const std::string> names) {
  if (atom.kind == Atom::Kind::kSymbol)
    return atom.id < std::ssize(names) ? names[atom.id] : fmt::format("s{}", atom.id);
  if (atom.kind == Atom::Kind::kIndex) return fmt::format("i{}", atom.id);
  static constexpr std::array kNames = {"", "", "floordiv", "min", "max", "within"};
  return fmt::format("{}({}, {})", kNames[static_cast<int>(atom.kind)], to_string(atom.a, names),
                     to_string(atom.b, names));
}

}  // namespace

AtomPtr make_atom(Atom::Kind kind, int id, Dim a, Dim b) {
  const uint64_t indices = kind == Atom::Kind::kIndex ? uint64_t{1} << id : a.indices() | b.indices();
  const uint64_t hash = hash_combine(hash_combine(hash_combine(static_cast<uint64_t>(kind), id), a.hash()), b.hash());
  return std::make_shared<const Atom>(Atom{kind, id, std::move(a), std::move(b), indices, hash});
}

bool operator==(const Atom& a, const Atom& b) {
  return &a == &b || (sort_key(a) == sort_key(b) && a.a == b.a && a.b == b.b);
}

Dim::Dim(AtomPtr atom) : terms_(std::make_shared<const std::vector<Term>>(1, Term{1, {std::move(atom)}})) {}

Dim::Dim(std::vector<Term> terms) {
  for (Term& term : terms) std::ranges::sort(term.factors, atom_less);
  std::ranges::sort(terms, term_less);
  std::vector<Term> merged;
  for (Term& term : terms) {
    if (term.factors.empty()) {
      constant_ = checked_add(constant_, term.coefficient);
    } else if (!merged.empty() && same_factors(merged.back(), term)) {
      merged.back().coefficient = checked_add(merged.back().coefficient, term.coefficient);
    } else {
      merged.push_back(std::move(term));
    }
  }
  std::erase_if(merged, [](const Term& term) { return term.coefficient == 0; });
  if (!merged.empty()) terms_ = std::make_shared<const std::vector<Term>>(std::move(merged));
}

Dim Dim::symbol(int id) { return Dim(make_atom(Atom::Kind::kSymbol, id, 0, 0)); }

Dim Dim::index(int id, const Dim& extent) {
  invariant(id >= 0 && id < kMaxIndices, "a kernel has too many loop variables");
  return extent == 1 ? Dim(0) : Dim(make_atom(Atom::Kind::kIndex, id, 0, extent));
}

Dim Dim::within(const Dim& value, const Dim& extent) {
  if (extent == 1) return 0;
  if (value.is_constant() || provably_within(value, extent)) return value;
  return Dim(make_atom(Atom::Kind::kWithin, 0, value, extent));
}

int64_t Dim::constant() const {
  invariant(is_constant(), "a symbolic size was taken for a constant");
  return constant_;
}

const Atom* Dim::as_atom() const {
  if (constant_ != 0 || terms().size() != 1) return nullptr;
  const Term& term = terms().front();
  return term.coefficient == 1 && term.factors.size() == 1 ? term.factors.front().get() : nullptr;
}

uint64_t Dim::indices() const {
  uint64_t mask = 0;
  for (const Term& term : terms()) {
    for (const AtomPtr& factor : term.factors) mask |= factor->indices;
  }
  return mask;
}

uint64_t Dim::hash() const {
  uint64_t hash = constant_;
  for (const Term& term : terms()) {
    hash = hash_combine(hash, term.coefficient);
    for (const AtomPtr& factor : term.factors) hash = hash_combine(hash, factor->hash);
  }
  return hash;
}

int64_t Dim::evaluate(std::span<const int64_t> sizes) const {
  int64_t sum = constant_;
  for (const Term& term : terms()) {
    int64_t product = term.coefficient;
    for (const AtomPtr& factor : term.factors) product = checked_mul(product, fusee::evaluate(*factor, sizes));
    sum = checked_add(sum, product);
  }
  return sum;
}

bool operator==(const Dim& a, const Dim& b) {
  if (a.constant_ != b.constant_) return false;
  return a.terms_ == b.terms_ || std::ranges::equal(a.terms(), b.terms(), [](const Term& x, const Term& y) {
           return x.coefficient == y.coefficient && same_factors(x, y);
         });
}

Dim operator+(const Dim& a, const Dim& b) {
  if (a.is_constant() || b.is_constant()) {
    Dim sum = a.is_constant() ? b : a;
    sum.constant_ = checked_add(a.constant_, b.constant_);
    return sum;
  }
  std::vector<Term> terms = all_terms(a);
  for (Term& term : all_terms(b)) terms.push_back(std::move(term));
  return Dim(std::move(terms));
}

Dim operator-(const Dim& a) { return a * -1; }
Dim operator-(const Dim& a, const Dim& b) { return a + -b; }

Dim operator*(const Dim& a, const Dim& b) {
  if (a.is_constant() && b.is_constant()) return checked_mul(a.constant(), b.constant());
  if (a == 1 || b == 0) return b;
  if (b == 1 || a == 0) return a;
  constexpr size_t kMaxTerms = 1 << 14;
  constexpr size_t kMaxDegree = 64;
  const std::vector<Term> left = all_terms(a);
  const std::vector<Term> right = all_terms(b);
  require(left.size() * right.size() <= kMaxTerms && left[0].factors.size() + right[0].factors.size() <= kMaxDegree,
          "a size expression has more than {} terms, or a degree above {}", kMaxTerms, kMaxDegree);
  std::vector<Term> terms;
  for (const Term& x : left) {
    for (const Term& y : right) {
      Term& product = terms.emplace_back(Term{checked_mul(x.coefficient, y.coefficient), x.factors});
      product.factors.insert(product.factors.end(), y.factors.begin(), y.factors.end());
    }
  }
  return Dim(std::move(terms));
}

std::optional<Dim> stride_along(const Dim& dim, int id) {
  std::vector<Term> stride;
  for (const Term& term : dim.terms()) {
    const auto found = std::ranges::find_if(term.factors, [&](const AtomPtr& atom) { return atom->indices >> id & 1; });
    if (found == term.factors.end()) continue;
    if ((*found)->kind != Atom::Kind::kIndex) return std::nullopt;
    Term& rest = stride.emplace_back(term);
    rest.factors.erase(rest.factors.begin() + (found - term.factors.begin()));
  }
  Dim result(std::move(stride));
  return result.indices() == 0 ? std::optional(result) : std::nullopt;
}

std::string to_string(const Dim& dim, std::span<const std::string> symbol_names) {
  std::string text;
  for (const Term& term : all_terms(dim)) {
    const bool negative = term.coefficient < 0;
    if (!text.empty()) {
      text += negative ? " - " : " + ";
    } else if (negative) {
      text += "-";
    }
    const uint64_t magnitude = negative ? -static_cast<uint64_t>(term.coefficient) : term.coefficient;
    std::string product = magnitude != 1 || term.factors.empty() ? std::to_string(magnitude) : "";
    for (const AtomPtr& factor : term.factors)
      product += (product.empty() ? "" : "*") + to_string(*factor, symbol_names);
    text += product;
  }
  return text.empty() ? "0" : text;
}

void add_symbols(const Dim& dim, std::set<int>& symbols) {
  for (const Term& term : dim.terms()) {
    for (const AtomPtr& atom : term.factors) {
      if (atom->kind == Atom::Kind::kSymbol) symbols.insert(atom->id);
      add_symbols(atom->a, symbols);
      add_symbols(atom->b, symbols);
    }
  }
}

bool has_symbol(const Dim& dim, int id) {
  return std::ranges::any_of(dim.terms(), [&](const Term& term) {
    return std::ranges::any_of(term.factors, [&](const AtomPtr& atom) {
      return (atom->kind == Atom::Kind::kSymbol && atom->id == id) || has_symbol(atom->a, id) ||
             has_symbol(atom->b, id);
    });
  });
}

}  // namespace fusee
