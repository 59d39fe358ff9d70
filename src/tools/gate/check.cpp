#include "tools/gate/check.h"

#include <algorithm>
#include <cmath>

#include "support/error.h"

namespace fusee::gate {
namespace {

using Verdict = Judgement::Verdict;

constexpr double kNewMargin = 0.02;

/// The bounds are included, though a margin such as 0.015 is not exact in binary.
bool is_within(double actual, double expected, double margin) {
  return std::abs(actual - expected) <= expected * margin * (1 + 1e-12);
}

/// An upper bound on the count of a phase that was too small for `gate run` to give it a row. Otherwise nullopt.
std::optional<double> ceiling_of(const Count& row, const Counts& results) {
  const size_t slash = row.name.find('/');
  if (slash == std::string::npos || !results.conditions.contains("counter") || results.find(row)) return std::nullopt;
  const Count* whole = results.find({row.name.substr(0, slash), row.metric});
  return whole ? std::optional(kLeastPhase * whole->value) : std::nullopt;
}

void require_comparable(const Counts& reference, const Counts& results, std::string_view advice) {
  for (const auto& [key, value] : reference.conditions) {
    const auto found = results.conditions.find(key);
    const bool named = found != results.conditions.end();
    require(named && found->second == value, "{} is for the {} '{}', but {} {}; {}", reference.file, key, value,
            results.file, named ? fmt::format("is from '{}'", found->second) : "names none", advice);
  }
}

}  // namespace

bool Check::passed() const {
  return std::ranges::none_of(judgements, [&](const Judgement& judgement) {
    return judgement.verdict == Verdict::kRegression || judgement.verdict == Verdict::kNoResult ||
           (judgement.verdict == Verdict::kWin && !against_base);
  });
}

Check check(const Counts& expected, const Counts& results, const Counts* base) {
  if (base) {
    require_comparable(*base, results, "count both in the same way");
  } else {
    require_comparable(expected, results, "count the parent commit here too, and judge against that with --base");
  }
  Check result{.against_base = base != nullptr};
  for (const Count& row : expected.rows) {
    Judgement& judgement =
        result.judgements.emplace_back(Judgement{.name = row.name, .metric = row.metric, .margin = row.margin});
    if (const Count* reference = base ? base->find(row) : &row) judgement.expected = reference->value;
    if (const Count* actual = results.find(row)) judgement.actual = actual->value;
    if (const std::optional<double> ceiling = ceiling_of(row, results)) {
      const bool shrank = judgement.expected && *ceiling < *judgement.expected * (1 - row.margin);
      judgement.verdict = shrank ? Verdict::kWin : Verdict::kPass;
    } else if (!judgement.actual) {
      judgement.verdict = Verdict::kNoResult;
    } else if (!judgement.expected) {
      judgement.verdict = Verdict::kNoExpectation;
    } else if (!is_within(*judgement.actual, *judgement.expected, row.margin)) {
      judgement.verdict = *judgement.actual > *judgement.expected ? Verdict::kRegression : Verdict::kWin;
    }
  }
  for (const Count& row : results.rows) {
    if (expected.find(row)) continue;
    const Count* earlier = base ? base->find(row) : nullptr;
    result.judgements.push_back({Verdict::kNoExpectation, row.name, row.metric,
                                 earlier ? std::optional(earlier->value) : std::nullopt, row.value});
  }
  return result;
}

Counts updated(Counts expected, const Counts& results, bool add) {
  for (const Count& result : results.rows) {
    if (add && !expected.find(result)) expected.rows.push_back({result.name, result.metric, result.value, kNewMargin});
  }
  std::erase_if(expected.rows, [&](const Count& row) { return ceiling_of(row, results).has_value(); });
  // Counts from unlike conditions must not end up in one file.
  const bool moved = std::ranges::any_of(expected.conditions, [&](const auto& condition) {
    return std::ranges::find(results.conditions, condition) == results.conditions.end();
  });
  for (Count& row : expected.rows) {
    const Count* result = results.find(row);
    require(result || !moved,
            "{} has another counter or toolchain than {}, and no count for {}; judge with --base, or remove that row",
            results.file, expected.file, row.name);
    if (result && (moved || !is_within(result->value, row.value, row.margin / 3))) row.value = result->value;
  }
  expected.conditions = results.conditions;
  return expected;
}

}  // namespace fusee::gate
