#include "import/source/assumptions.h"

#include <algorithm>

#include "ops/selection.h"
#include "shape/solve.h"

namespace fusee {

bool Assumptions::is_unknown(const Dim& dim) const {
  return !dim.is_constant() && (ignores_example_ || is_from_data(dim, builder_->symbols()));
}

int64_t Assumptions::example(const Dim& dim) const {
  return is_from_data(dim, builder_->symbols()) ? dim.evaluate(hints_of(builder_->symbols())) : dim.evaluate(sizes_);
}

bool Assumptions::is_certain(const Dim& slack) const {
  const auto least = least_.find(slack - slack.offset());
  return (least != least_.end() && least->second + slack.offset() >= 0) || provably_le(0, slack);
}

std::optional<bool> Assumptions::decide_at_most(const Dim& a, const Dim& b) {
  if (a.is_constant() && b.is_constant()) return a.constant() <= b.constant();
  if (is_unknown(b - a)) {
    if (is_certain(b - a)) return true;
    return is_certain(a - b - 1) ? std::optional(false) : std::nullopt;
  }
  const bool holds = example(b - a) >= 0;
  const std::vector<std::string> names = names_of(std::span(builder_->symbols()).first(sizes_.size()));
  const std::string origin = to_string(builder_->origin());
  add({holds ? b - a : a - b - 1, 1,
       fmt::format("the model was compiled for {} {} {}{}{}", to_string(a, names), holds ? "<=" : ">",
                   to_string(b, names), origin.empty() ? "" : ", because of ", origin)});
  return holds;
}

std::optional<bool> Assumptions::decide_same(const Dim& a, const Dim& b) {
  if (a == b) return true;
  if (!is_unknown(a - b) && example(a) != example(b)) return example(a) < example(b) ? at_most(b, a) : at_most(a, b);
  const std::optional<bool> below = decide_at_most(a, b);
  const std::optional<bool> above = decide_at_most(b, a);
  if (below == false || above == false) return false;
  return below && above ? std::optional(true) : std::nullopt;
}

bool Assumptions::at_most(const Dim& a, const Dim& b) {
  const std::optional<bool> holds = decide_at_most(a, b);
  return holds ? *holds : fix(b - a) >= 0;
}

bool Assumptions::same(const Dim& a, const Dim& b) {
  const std::optional<bool> holds = decide_same(a, b);
  return holds ? *holds : fix(b - a) == 0;
}

void Assumptions::require_at_most(const Dim& a, const Dim& b, std::string_view failure) {
  const std::optional<bool> holds = decide_at_most(a, b);
  require(holds != false, "{}", failure);
  if (!holds) assert_when_run({b - a, 1, std::string(failure)});
}

void Assumptions::require_same(const Dim& a, const Dim& b, std::string_view failure) {
  require_at_most(a, b, failure);
  require_at_most(b, a, failure);
}

void Assumptions::assert_when_run(const Requirement& requirement) {
  const Dim& slack = requirement.slack;
  if (is_certain(slack)) return;
  ops::assert_size(*builder_, slack, requirement.failure, requirement.elements);
  if (builder_->body() == kNoLoop && requirement.elements == 1) least_[slack - slack.offset()] = -slack.offset();
}

bool Assumptions::add(Requirement guard) {
  if (is_unknown(guard.slack) || is_unknown(guard.elements)) {
    assert_when_run(guard);
    return true;
  }
  if (example(guard.slack) < 0) return false;
  if (!provably_le(0, guard.slack) && slacks_.insert(guard.slack).second) guards_.push_back(std::move(guard));
  return true;
}

void Assumptions::insist(const Requirement& guard) {
  require(add(guard), "{}", guard.failure);
  limits_.insert(guard.slack);
}

bool Assumptions::has_only_limits() const {
  return std::ranges::all_of(guards_, [&](const Requirement& guard) { return limits_.contains(guard.slack); });
}

void Assumptions::make_same(const Dim& a, const Dim& b) const {
  if (is_unknown(a) || is_unknown(b) || example(a) == example(b)) return;
  for (const int symbol : open_) {
    if (const std::optional<int64_t> size = size_that_zeroes(a - b, symbol, sizes_))
      throw SizeFound{symbol, *size};  // NOLINT(misc-throw-by-value-catch-by-reference)
  }
}

int64_t Assumptions::fix(const Dim& dim) {
  if (dim.is_constant()) return dim.constant();
  Restart restart;
  add_symbols(dim, restart.symbols);
  throw restart;  // NOLINT(misc-throw-by-value-catch-by-reference)
}

}  // namespace fusee
