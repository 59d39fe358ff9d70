// The guards of an import: the facts about symbolic sizes that it assumed because they hold for the example call.
#pragma once

#include <set>
#include <span>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "graph/builder.h"
#include "import/source/source.h"

namespace fusee {

/// Thrown to import again, with these symbols as the constants that they are in the example. For a size from data, that
/// is an import without any.
struct Restart {
  std::set<int> symbols;
};

/// Thrown to import again, with this size for a symbol that was open in the example.
struct SizeFound {
  int symbol;
  int64_t size;
};

/// Decides comparisons of symbolic sizes by their values in the example call, and records each decision as a guard.
///
/// The example says nothing of a size from data. What an op requires of one becomes an assertion in the graph, and a
/// choice that depends on one throws Restart.
class Assumptions {
 public:
  /// The hints of the builder's symbols are the example's sizes. `open` is as in Example.
  explicit Assumptions(Builder& builder, std::set<int> open = {})
      : builder_(&builder), sizes_(hints_of(builder.symbols())), open_(std::move(open)) {}

  bool at_most(const Dim& a, const Dim& b);
  bool same(const Dim& a, const Dim& b);
  /// As those two, but empty in place of a Restart.
  std::optional<bool> decide_at_most(const Dim& a, const Dim& b);
  std::optional<bool> decide_same(const Dim& a, const Dim& b);
  Dim smaller(const Dim& a, const Dim& b) { return is_unknown(a - b) ? min(a, b) : at_most(a, b) ? a : b; }
  Dim larger(const Dim& a, const Dim& b) { return is_unknown(a - b) ? max(a, b) : at_most(b, a) ? a : b; }

  /// For what an op cannot do without. Throws an Error with this message, now or when the graph runs, unless it holds.
  void require_at_most(const Dim& a, const Dim& b, std::string_view failure);
  void require_same(const Dim& a, const Dim& b, std::string_view failure);

  /// For two sizes that must be the same. Throws SizeFound if they are not, but another size of an open symbol would
  /// do.
  void make_same(const Dim& a, const Dim& b) const;
  /// Keeps a guard that the file itself states. Returns whether the example meets it.
  bool add(Requirement guard);
  /// Keeps a guard without which the model is wrong, whatever is imported. Throws its Error if the example breaks it.
  void insist(const Requirement& guard);
  /// The value of a constant `dim`. For a symbolic one, throws Restart with its symbols.
  static int64_t fix(const Dim& dim);

  /// Whether the example does not tell the value of `dim`.
  bool is_unknown(const Dim& dim) const;
  /// Makes every symbol unknown, or only those from data again. That is for a branch which the example's sizes do not
  /// fit.
  void set_ignores_example(bool ignores) { ignores_example_ = ignores; }
  bool ignores_example() const { return ignores_example_; }

  /// For a size from data, this is only a guess.
  int64_t example(const Dim& dim) const;
  const std::vector<Requirement>& guards() const { return guards_; }
  /// Whether insist() has given every guard.
  bool has_only_limits() const;

 private:
  bool is_certain(const Dim& slack) const;
  void assert_when_run(const Requirement& requirement);

  Builder* builder_;
  std::vector<int64_t> sizes_;
  std::set<int> open_;
  bool ignores_example_ = false;
  std::vector<Requirement> guards_;
  std::unordered_set<Dim, DimHash> slacks_;
  std::unordered_set<Dim, DimHash> limits_;
  /// What is asserted outside all loops: for a Dim without a constant term, its least value.
  std::unordered_map<Dim, int64_t, DimHash> least_;
};

}  // namespace fusee
