#pragma once

#include <optional>
#include <string>
#include <vector>

#include "tools/gate/counts.h"

namespace fusee::gate {

struct Judgement {
  enum class Verdict : uint8_t { kPass, kRegression, kWin, kNoExpectation, kNoResult };

  Verdict verdict = Verdict::kPass;
  std::string name;
  std::string metric;
  std::optional<double> expected;
  std::optional<double> actual;  ///< Also empty for a phase that has become too small for a row.
  double margin = 0;
};

struct Check {
  std::vector<Judgement> judgements;
  /// Whether the results were judged against a parent's, where a win needs no action.
  bool against_base = false;

  bool passed() const;
};

/// With a `base`, its values stand in for the expected ones, and only the margins are used of those.
/// Throws an Error if the values that are compared were counted under different conditions.
Check check(const Counts& expected, const Counts& results, const Counts* base);

/// The expectations with the values of the results, where those have moved by more than a third of the margin.
/// `add` also gives each new result a row. A phase that has become too small for a row loses it. If the conditions
/// differ, every value is replaced, and a row without a result is an Error.
Counts updated(Counts expected, const Counts& results, bool add);

std::string to_text(const Check& check);
/// For a pull request.
std::string to_markdown(const Check& check);

}  // namespace fusee::gate
