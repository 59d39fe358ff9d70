// The compile-time gate's verdicts: compares instruction counts with their expected values.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "tools/gate/counts.h"

namespace fusee::gate {

/// The verdict on one benchmark or phase. A win is a count below the expected one by more than the margin.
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
  /// Whether the results were compared with a parent commit's. A win then does not fail the gate.
  bool against_base = false;

  bool passed() const;
};

/// Judges `results` against `expected`. If `base` is given, it supplies the expected values, and `expected` only the
/// rows and margins. Throws an Error if the compared values were counted under different conditions.
Check check(const Counts& expected, const Counts& results, const Counts* base);

/// Returns `expected`, with each value replaced by its result where that differs by over a third of the margin. `add`
/// also adds a row for each new result. A phase that has fallen below kLeastPhase loses its row. If the conditions
/// differ, every value is replaced, and a row without a result is an Error.
Counts updated(Counts expected, const Counts& results, bool add);

std::string to_text(const Check& check);
/// A summary to post on a pull request.
std::string to_markdown(const Check& check);

}  // namespace fusee::gate
