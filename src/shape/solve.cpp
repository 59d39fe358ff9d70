#include "shape/solve.h"

#include <algorithm>
#include <optional>
#include <set>

#include "support/error.h"

namespace fusee {
namespace {

constexpr std::string_view kHint = Sizes::kHint;

struct Equation {
  const std::string* input;
  Dim size;
  int64_t value;
};

class Solver {
 public:
  Solver(std::span<const Symbol> symbols, std::vector<Equation> equations)
      : equations_(std::move(equations)), sizes_{hints_of(symbols), std::vector<std::string>(symbols.size())} {
    // Solve bare symbols first: n = 3 has one solution, while floordiv(n, 2) = 3 has two.
    std::ranges::stable_partition(equations_, [](const Equation& equation) {
      const Atom* atom = equation.size.as_atom();
      return atom && atom->kind == Atom::Kind::kSymbol;
    });
  }

  Sizes solve() {
    for (std::string& source : sizes_.sources) {
      while (solve_one()) {
      }
      if (source.empty()) source = kHint;
    }
    return std::move(sizes_);
  }

 private:
  /// Solves the first equation that has exactly one unsolved symbol. Returns whether there was such an equation.
  bool solve_one() {
    for (const Equation& equation : equations_) {
      std::set<int> unsolved;
      find_unsolved(equation.size, unsolved);
      if (unsolved.size() != 1) continue;
      search(equation, sizes_.values[*unsolved.begin()]);
      sizes_.sources[*unsolved.begin()] = *equation.input;
      return true;
    }
    return false;
  }

  void find_unsolved(const Dim& dim, std::set<int>& unsolved) const {
    for (const Term& term : dim.terms()) {
      for (const AtomPtr& atom : term.factors) {
        if (atom->kind == Atom::Kind::kSymbol && sizes_.sources[atom->id].empty()) unsolved.insert(atom->id);
        find_unsolved(atom->a, unsolved);
        find_unsolved(atom->b, unsolved);
      }
    }
  }

  /// Keeps the hint if it solves the equation. Otherwise bisects, which finds a solution if the size is monotonic in
  /// the symbol.
  void search(const Equation& equation, int64_t& symbol) {
    const auto size_at = [&](int64_t value) -> std::optional<int64_t> {
      symbol = value;
      try {
        return equation.size.evaluate(sizes_.values);
      } catch (const Error&) {
        return std::nullopt;  // It overflows.
      }
    };
    if (size_at(symbol) == equation.value) return;
    const bool starts_below = size_at(0) < equation.value;
    int64_t least = 0;
    for (int64_t most = int64_t{1} << 62; least < most;) {
      const int64_t middle = least + (most - least) / 2;
      const std::optional<int64_t> size = size_at(middle);
      if (size && size != equation.value && (size < equation.value) == starts_below) {
        least = middle + 1;
      } else {
        most = middle;
      }
    }
    if (size_at(least) != equation.value) symbol = 0;
  }

  std::vector<Equation> equations_;
  Sizes sizes_;
};

}  // namespace

Sizes solve_sizes(std::span<const Symbol> symbols, std::span<const GivenShape> given) {
  const auto mismatch = [&](const GivenShape& shape) {
    return fmt::format("the input {} must have the shape {}, not {}", shape.input,
                       to_string(shape.declared, names_of(symbols)),
                       to_string(Shape(shape.actual.begin(), shape.actual.end())));
  };
  std::vector<Equation> equations;
  for (const GivenShape& shape : given) {
    if (shape.actual.size() != shape.declared.size()) fail("{}", mismatch(shape));
    for (size_t axis = 0; axis < shape.actual.size(); ++axis) {
      const Dim& size = shape.declared[axis];
      if (size.is_constant() && size != shape.actual[axis]) fail("{}", mismatch(shape));
      equations.push_back({&shape.input, size, shape.actual[axis]});
    }
  }
  Sizes sizes = Solver(symbols, std::move(equations)).solve();
  for (const GivenShape& shape : given) {
    if (evaluate(shape.declared, sizes.values) == shape.actual) continue;
    fail("{}; the sizes tried were {}", mismatch(shape), describe(symbols, sizes));
  }
  return sizes;
}

std::optional<int64_t> size_that_zeroes(const Dim& dim, int symbol, std::vector<int64_t> sizes) {
  const int64_t excess = dim.evaluate(sizes);
  const int64_t start = sizes[symbol]++;
  const int64_t slope = dim.evaluate(sizes) - excess;
  if (slope == 0) return std::nullopt;
  sizes[symbol] = start - excess / slope;
  return sizes[symbol] >= 0 && dim.evaluate(sizes) == 0 ? std::optional(sizes[symbol]) : std::nullopt;
}

std::string describe(std::span<const Symbol> symbols, const Sizes& sizes) {
  std::string text;
  for (size_t i = 0; i < symbols.size(); ++i) {
    text += fmt::format("{}{} = {} (from {})", i == 0 ? "" : ", ", symbols[i].name, sizes.values[i], sizes.sources[i]);
  }
  return text;
}

}  // namespace fusee
