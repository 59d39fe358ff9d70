// Renders the gate's verdicts as text or Markdown.
#include <algorithm>
#include <array>

#include "support/error.h"
#include "tools/gate/check.h"
#include "tools/report/table.h"

namespace fusee::gate {
namespace {

using Verdict = Judgement::Verdict;

constexpr auto kVerdicts =
    std::to_array<std::string_view>({"PASS", "REGRESSION", "WIN", "MISSING REGRESSION TEST", "MISSING ENTRY"});

std::string change_of(const Judgement& judgement) {
  if (!judgement.actual || !judgement.expected || *judgement.expected == 0) return "-";
  return fmt::format("{:+.2f}%", 100 * (*judgement.actual / *judgement.expected - 1));
}

double growth(const Judgement* judgement) { return judgement->actual.value_or(0) - judgement->expected.value_or(0); }

report::Table table_of(const Check& check) {
  report::Table table{.columns = {{"verdict"},
                                  {"benchmark"},
                                  {"metric"},
                                  {check.against_base ? "base" : "expected", true},
                                  {"actual", true},
                                  {"change", true},
                                  {"margin", true}}};
  const auto text = [](const std::optional<double>& value) { return value ? number_text(*value) : "-"; };
  for (const Judgement& j : check.judgements) {
    const bool small = !j.actual && j.verdict != Verdict::kNoResult;
    table.rows.push_back({std::string(kVerdicts[static_cast<size_t>(j.verdict)]), j.name, j.metric, text(j.expected),
                          small ? "under 1%" : text(j.actual), change_of(j),
                          j.verdict != Verdict::kNoExpectation ? fmt::format("{:g}%", 100 * j.margin) : "-"});
  }
  return table;
}

/// Lists the phases of a benchmark whose counts grew, with the largest growth first.
std::string grown_phases(const Check& check, const Judgement& whole) {
  std::vector<const Judgement*> phases;
  for (const Judgement& part : check.judgements) {
    if (part.name.starts_with(whole.name + "/") && part.metric == whole.metric && growth(&part) > 0)
      phases.push_back(&part);
  }
  std::ranges::stable_sort(phases, std::greater(), growth);
  std::string text;
  for (const Judgement* phase : phases) {
    text += fmt::format("{}{} {}", text.empty() ? "" : ", ", phase->name.substr(whole.name.size() + 1),
                        phase->expected ? change_of(*phase) : "(new)");
  }
  return text;
}

std::vector<std::string> notes_on(const Check& check) {
  std::vector<std::string> notes;
  for (const Judgement& judgement : check.judgements) {
    const std::string phases = judgement.verdict == Verdict::kRegression ? grown_phases(check, judgement) : "";
    if (!phases.empty()) notes.push_back(fmt::format("The phases of {} that grew: {}", judgement.name, phases));
  }
  const auto any = [&](Verdict verdict) {
    return std::ranges::count(check.judgements, verdict, &Judgement::verdict) > 0;
  };
  if (any(Verdict::kWin) && !check.against_base)
    notes.emplace_back("Lower the expectations that were beaten, with --update.");
  if (any(Verdict::kNoResult))
    notes.emplace_back("An expectation has no result: run its benchmark, or remove its row.");
  notes.emplace_back(check.passed() ? "The gate holds." : "The gate fails.");
  return notes;
}

}  // namespace

std::string to_text(const Check& check) {
  std::string text = report::to_text({table_of(check)}) + "\n";
  for (const std::string& note : notes_on(check)) text += report::printable(note) + "\n";
  return text;
}

std::string to_markdown(const Check& check) {
  std::string text = "### Compile-time gate\n\n" + report::to_markdown(table_of(check));
  for (const std::string& note : notes_on(check)) text += "\n" + report::markdown_text(note) + "\n";
  return text;
}

}  // namespace fusee::gate
