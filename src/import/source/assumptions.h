// The guards of an import: the facts about symbolic sizes that it assumed because they hold for the example call.
#pragma once

#include <set>
#include <span>
#include <unordered_set>
#include <vector>

#include "import/source/source.h"

namespace fusee {

/// Thrown to import again, with these symbols as the constants that they are in the example.
struct Restart {
  std::set<int> symbols;
};

/// Thrown to import again, with this size for a symbol that was open in the example.
struct SizeFound {
  int symbol;
  int64_t size;
};

/// Inserts the ids of the symbols in `dim`.
void add_symbols(const Dim& dim, std::set<int>& symbols);

/// Decides comparisons of symbolic sizes by their values in the example call, and records each decision as a guard.
class Assumptions {
 public:
  /// `open` is as in Example.
  explicit Assumptions(std::span<const Symbol> symbols, std::set<int> open = {})
      : sizes_(hints_of(symbols)), names_(names_of(symbols)), open_(std::move(open)) {}

  bool at_most(const Dim& a, const Dim& b);
  bool same(const Dim& a, const Dim& b);
  /// For two sizes that must be the same. Throws SizeFound if they are not, but another size of an open symbol would
  /// do.
  void make_same(const Dim& a, const Dim& b) const;
  /// Keeps a guard that the file itself states. Returns whether the example meets it.
  bool add(Requirement guard);
  /// Keeps a guard without which the model is wrong, whatever is imported. Throws its Error if the example breaks it.
  void insist(const Requirement& guard);
  /// The value of a constant `dim`. For a symbolic one, throws Restart with its symbols.
  static int64_t fix(const Dim& dim);

  int64_t example(const Dim& dim) const { return dim.evaluate(sizes_); }
  const std::vector<Requirement>& guards() const { return guards_; }
  /// Whether insist() has given every guard.
  bool has_only_limits() const;

 private:
  std::vector<int64_t> sizes_;
  std::vector<std::string> names_;
  std::set<int> open_;
  std::vector<Requirement> guards_;
  std::unordered_set<Dim, DimHash> slacks_;
  std::unordered_set<Dim, DimHash> limits_;
};

}  // namespace fusee
