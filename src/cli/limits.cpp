#include "cli/limits.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <random>
#include <set>

#include "support/error.h"

namespace fusee::cli {
namespace {

/// Every size is tried up to a few times the example, within these bounds. Beyond that, only the largest is searched
/// for.
constexpr int64_t kFewestTried = 1 << 12;
constexpr int64_t kMostTried = 1 << 17;
/// The most ranges of sizes that a line lists.
constexpr size_t kMostRuns = 4;
constexpr int64_t kLargest = INT32_MAX;
constexpr size_t kMostRelations = 3;

/// The conditions on one size, which an importer states op by op. A network that halves an image five times has dozens.
class SizeLimit {
 public:
  SizeLimit(int symbol, std::span<const int64_t> sizes) : symbol_(symbol), sizes_(sizes.begin(), sizes.end()) {}

  void add(const Requirement& condition) { conditions_.push_back(&condition); }

  /// Completes "the size must be", or is empty if any size from 1 on will do.
  std::string describe(int64_t example) {
    // A period is at most the example, so this many show that a pattern repeats.
    const int64_t tried = std::clamp(example * 2 * static_cast<int64_t>(kMostRuns), kFewestTried, kMostTried);
    std::vector<Run> runs;
    for (int64_t size = 1; size <= tried; ++size) {
      if (!allows(size)) continue;
      if (runs.empty() || runs.back().last != size - 1) runs.push_back({size, size});
      runs.back().last = size;
    }
    if (runs.size() > kMostRuns) return describe_pattern(runs);
    if (!runs.empty()) runs.back().last = last_allowed(runs.back().last, 1);
    const bool may_go_on =
        !runs.empty() && runs.back().last < tried && tried <= example * static_cast<int64_t>(kMostRuns);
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
    const std::string end = most > kLargest - period ? "" : fmt::format(", up to {}", most);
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
  std::vector<int64_t> sizes_;
  std::vector<const Requirement*> conditions_;
};

/// Whether sizes that are each allowed can break a condition between them. Most such conditions follow from the others.
bool can_fail(const Requirement& relation, const std::set<int>& used, std::map<int, SizeLimit>& limits,
              std::span<const int64_t> example) {
  constexpr int kTrials = 400;
  constexpr int kLargestPower = 20;
  std::minstd_rand random;  // NOLINT(bugprone-random-generator-seed,cert-msc51-cpp): the same lines on each run.
  std::vector<int64_t> sizes(example.begin(), example.end());
  for (int trial = 0; trial < kTrials; ++trial) {
    for (const int symbol : used) {
      const int64_t size = (int64_t{1} << (random() % (kLargestPower + 1))) + static_cast<int64_t>(random() % 2);
      if (!limits.contains(symbol) || limits.at(symbol).allows(size)) sizes[symbol] = size;
    }
    try {
      if (!relation.holds(sizes)) return true;
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): sizes that overflow are no call's.
    }
  }
  return false;
}

}  // namespace

std::vector<std::string> describe_limits(std::span<const Requirement> conditions, std::span<const Symbol> symbols,
                                         std::span<const int64_t> sizes) {
  const auto is_callers = [&](int symbol) {
    return symbol < std::ssize(sizes) && symbols[symbol].kind == Symbol::Kind::kGiven;
  };
  std::map<int, SizeLimit> limits;
  std::vector<std::pair<const Requirement*, std::set<int>>> between_sizes;
  for (const Requirement& condition : conditions) {
    std::set<int> used;
    add_symbols(condition.slack, used);
    if (!std::ranges::all_of(used, is_callers)) continue;
    if (used.size() == 1) limits.try_emplace(*used.begin(), *used.begin(), sizes).first->second.add(condition);
    if (used.size() > 1) between_sizes.emplace_back(&condition, std::move(used));
  }
  std::vector<std::string> relations;
  for (const auto& [condition, used] : between_sizes) {
    if (std::ranges::count(relations, condition->failure) == 0 && can_fail(*condition, used, limits, sizes))
      relations.push_back(condition->failure);
  }
  std::vector<std::string> lines;
  for (auto& [symbol, limit] : limits) {
    const std::string text = limit.describe(sizes[symbol]);
    if (!text.empty()) lines.push_back(fmt::format("{} must be {}", symbols[symbol].name, text));
  }
  const size_t shown = std::min(relations.size(), kMostRelations);
  for (const std::string& failure : std::span(relations).first(shown))
    lines.push_back("some sizes are refused: " + failure);
  if (shown < relations.size()) {
    lines.push_back(
        fmt::format("and {} more between sizes; a call that breaks one is told which", relations.size() - shown));
  }
  return lines;
}

}  // namespace fusee::cli
