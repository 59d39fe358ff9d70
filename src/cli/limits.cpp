#include "cli/limits.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <numeric>
#include <random>
#include <set>

#include "support/error.h"

namespace fusee::cli {
namespace {

/// Every size is tried up to a few times the example, within the first two bounds, and for a few of the conditions'
/// periods, up to the third. Beyond that, only the largest is searched for.
constexpr int64_t kFewestTried = 1 << 12;
constexpr int64_t kMostTried = 1 << 17;
constexpr int64_t kMostTriedForPeriods = 1 << 20;
/// The most ranges of sizes that a line lists.
constexpr size_t kMostRuns = 4;
constexpr int64_t kLargest = INT32_MAX;
constexpr size_t kMostRelations = 3;

/// A step of the symbol after which every remainder in `dim` repeats. It is kLargest if none smaller is known.
int64_t period_of(const Dim& dim) {
  int64_t period = 1;
  for (const Term& term : dim.terms()) {
    for (const AtomPtr& atom : term.factors) {
      const bool divides = atom->kind == Atom::Kind::kFloorDiv && atom->b.is_constant();
      const int64_t own = divides ? period_of(atom->a) * std::clamp<int64_t>(atom->b.constant(), 1, kLargest)
                                  : std::lcm(period_of(atom->a), period_of(atom->b));
      period = std::min(std::lcm(period, std::min(own, kLargest)), kLargest);
    }
  }
  return period;
}

/// The conditions on one size, which an importer states op by op. A network that halves an image five times has dozens.
class SizeLimit {
 public:
  SizeLimit(int symbol, std::span<const int64_t> sizes) : symbol_(symbol), sizes_(sizes.begin(), sizes.end()) {}

  void add(const Requirement& condition) {
    conditions_.push_back(&condition);
    period_ = std::min(std::lcm(period_, period_of(condition.slack)), kLargest);
  }

  /// Completes "the size must be", or is empty if any size from 1 on will do.
  std::string describe(int64_t example) {
    constexpr int64_t kRepeats = 2 * kMostRuns;  // Enough to show that a pattern goes on.
    const int64_t tried = std::max(std::clamp(example * kRepeats, kFewestTried, kMostTried),
                                   std::min(period_ * kRepeats, kMostTriedForPeriods));
    std::vector<Run> runs;
    for (int64_t size = 1; size <= tried; ++size) {
      if (!allows(size)) continue;
      if (runs.empty() || runs.back().last != size - 1) runs.push_back({size, size});
      runs.back().last = size;
    }
    if (runs.size() > kMostRuns) return describe_pattern(runs);
    if (!runs.empty()) runs.back().last = last_allowed(runs.back().last, 1);
    // The runs are known to be all only if they hold the example, and a whole period after them is refused.
    const bool may_go_on = !runs.empty() && (runs.back().last < example ||
                                             (runs.back().last < tried && tried - runs.back().last < period_));
    if (runs.empty() || may_go_on) return fmt::format("one of certain sizes, such as {}", example);
    if (runs.size() > 1 || runs[0].first > 1 || runs[0].last == 1) return join(runs, " or ");
    return runs[0].last == kLargest ? "" : fmt::format("at most {}", runs[0].last);
  }

  bool allows(int64_t size) {
    sizes_[symbol_] = size;
    try {
      return std::ranges::all_of(conditions_, [&](const Requirement* condition) { return condition->holds(sizes_); });
    } catch (const Error&) {  // An overflow.
      return false;
    }
  }

 private:
  struct Run {
    int64_t first;
    int64_t last;
  };

  /// Bisects for the last size that is allowed, in steps from one that is.
  int64_t last_allowed(int64_t start, int64_t step) {
    if (!allows(start + step)) return start;
    int64_t allowed = 1;
    int64_t refused = (kLargest - start) / step + 1;
    while (refused - allowed > 1) {
      const int64_t middle = allowed + (refused - allowed) / 2;
      (allows(start + middle * step) ? allowed : refused) = middle;
    }
    return start + allowed * step;
  }

  std::string describe_pattern(std::span<const Run> runs) {
    const int64_t period = runs[3].first - runs[2].first;
    const int64_t most = last_allowed(last_allowed(runs.back().first, period), 1);
    // Runs may be unevenly spaced, and then only a step of the conditions' own period finds that they never end.
    const bool is_endless = most > kLargest - period || (period_ < kMostTriedForPeriods &&
                                                         last_allowed(runs.back().first, period_) > kLargest - period_);
    const std::string end = is_endless ? "" : fmt::format(", up to {}", most);
    return fmt::format("{} and so on{}", join(runs.first(kMostRuns), ", "), end);
  }

  static std::string join(std::span<const Run> runs, std::string_view separator) {
    std::vector<std::string> texts;
    for (const auto& [first, last] : runs) {
      texts.push_back(first == last      ? fmt::to_string(first)
                      : last == kLargest ? fmt::format("at least {}", first)
                                         : fmt::format("{} to {}", first, last));
    }
    return fmt::format("{}", fmt::join(texts, separator));
  }

  int symbol_;
  int64_t period_ = 1;
  std::vector<int64_t> sizes_;
  std::vector<const Requirement*> conditions_;
};

/// A condition between several sizes.
struct Relation {
  const Requirement* condition;
  std::set<int> symbols;
};

/// Whether sizes that are each allowed, and that meet the `stated` relations, can break this one. Most relations follow
/// from the others.
bool can_fail(const Relation& relation, std::vector<Relation> stated, std::map<int, SizeLimit>& limits,
              std::span<const int64_t> example) {
  constexpr int kTrials = 1000;
  constexpr int kLargestPower = 20;
  // The trials leave all other symbols alone, and so could seldom meet a relation with one of those.
  std::erase_if(stated, [&](const Relation& other) { return !std::ranges::includes(relation.symbols, other.symbols); });
  std::minstd_rand random;  // NOLINT(bugprone-random-generator-seed,cert-msc51-cpp): the same lines on each run.
  std::vector<int64_t> sizes(example.begin(), example.end());
  for (int trial = 0; trial < kTrials; ++trial) {
    int64_t size = 0;
    for (const int symbol : relation.symbols) {
      // Often the same as the last, so that equalities are met.
      if (size == 0 || random() % 3 != 0)
        size = (int64_t{1} << (random() % (kLargestPower + 1))) + static_cast<int64_t>(random() % 2);
      if (!limits.contains(symbol) || limits.at(symbol).allows(size)) sizes[symbol] = size;
    }
    const auto holds = [&](const Relation& each) { return each.condition->holds(sizes); };
    try {
      if (!holds(relation) && std::ranges::all_of(stated, holds)) return true;
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): sizes that overflow are no call's.
    }
  }
  return false;
}

/// "a must equal b", for a difference a - b that must be zero.
std::string describe_equality(const Dim& difference, std::span<const Symbol> symbols) {
  Dim left = std::max<int64_t>(difference.offset(), 0);
  for (const Term& term : difference.terms()) {
    if (term.coefficient > 0) left += Dim(std::vector{term});
  }
  const std::vector<std::string> names = names_of(symbols);
  return fmt::format("{} must equal {}", to_string(left, names), to_string(left - difference, names));
}

/// A line for each relation that does not follow from those before it. Two that make an equality share one.
std::vector<std::string> describe_relations(std::span<const Relation> relations, std::map<int, SizeLimit>& limits,
                                            std::span<const Symbol> symbols, std::span<const int64_t> example) {
  std::vector<Relation> stated;
  std::vector<std::string> lines;
  for (const Relation& relation : relations) {
    if (!can_fail(relation, stated, limits, example)) continue;
    stated.push_back(relation);
    const Requirement& condition = *relation.condition;
    const auto opposite = std::ranges::find_if(relations, [&](const Relation& other) {
      return other.condition->slack == -condition.slack && other.condition->elements == condition.elements;
    });
    std::string line = "some sizes are refused: " + condition.failure;
    if (opposite != relations.end()) {
      stated.push_back(*opposite);
      line = describe_equality(-condition.slack, symbols);
    }
    if (std::ranges::count(lines, line) == 0) lines.push_back(std::move(line));
  }
  return lines;
}

}  // namespace

std::vector<std::string> describe_limits(std::span<const Requirement> conditions, std::span<const Symbol> symbols,
                                         std::span<const int64_t> sizes) {
  const auto is_callers = [&](int symbol) {
    return symbol < std::ssize(sizes) && symbols[symbol].kind == Symbol::Kind::kGiven;
  };
  std::map<int, SizeLimit> limits;
  std::vector<Relation> between_sizes;
  for (const Requirement& condition : conditions) {
    std::set<int> used;
    add_symbols(condition.slack, used);
    if (!std::ranges::all_of(used, is_callers)) continue;
    if (used.size() == 1) limits.try_emplace(*used.begin(), *used.begin(), sizes).first->second.add(condition);
    if (used.size() > 1) between_sizes.push_back({&condition, std::move(used)});
  }
  const std::vector<std::string> relations = describe_relations(between_sizes, limits, symbols, sizes);
  std::vector<std::string> lines;
  for (auto& [symbol, limit] : limits) {
    const std::string text = limit.describe(sizes[symbol]);
    if (!text.empty()) lines.push_back(fmt::format("{} must be {}", symbols[symbol].name, text));
  }
  const size_t shown = std::min(relations.size(), kMostRelations);
  for (const std::string& line : std::span(relations).first(shown)) lines.push_back(line);
  if (shown < relations.size()) {
    lines.push_back(
        fmt::format("and {} more between sizes; a call that breaks one is told which", relations.size() - shown));
  }
  return lines;
}

}  // namespace fusee::cli
