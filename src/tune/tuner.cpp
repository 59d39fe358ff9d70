#include "tune/tuner.h"

#include <limits>
#include <numeric>

#include "support/error.h"
#include "support/trace.h"
#include "tune/background.h"

namespace fusee::tune {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr int kQuickRounds = 2;
/// Reported times need enough rounds for an error estimate.
constexpr int kSurveyRounds = 7;
constexpr size_t kChallengers = 4;
// These are shares of the time of a call.
constexpr double kLeastSaving = 0.003;
constexpr double kLargeSaving = 0.05;
/// A smaller gain would drown in the noise of a whole call, so such changes wait for more.
constexpr double kMeasurableSaving = 0.03;

}  // namespace

Tuner::Tuner(Choices& choices, CodeCache& code, std::span<const void* const> inputs, Threads threads, Observer observer,
             CallTimer* calls)
    : choices_(choices),
      code_(code),
      threads_(threads.count),
      timer_(choices.device().timer_for(choices.schedule(), inputs, threads)),
      measurer_(choices, code, *timer_, calls, threads, [this] { return observe(); }),
      observer_(std::move(observer)),
      deadline_(kInfinity) {}

void Tuner::tune(double budget_seconds, double extra_seconds) {
  constexpr double kFusionShare = 0.3;
  if (is_settled(choices_.graph_record(), budget_seconds)) return;
  spent_before_ = choices_.graph_record().seconds_spent;
  deadline_ = budget_seconds - *spent_before_ + extra_seconds;
  saving([&] {
    // A fusion verdict replaces kernels, so the doubtful candidates are measured before any configs. They get more of
    // the budget if their expected saving is large.
    double total_saving = 0;
    for (const CandidateGroup& group : choices_.groups())
      total_saving += group.candidates[0].legal() ? group.expected_saving : 0;
    const double share = total_saving > kLargeSaving * choices_.estimated_seconds() ? 1 : kFusionShare;
    tune_fusions(share * deadline_, kLeastSaving * choices_.estimated_seconds());
    tune_kernels();
    tune_fusions(deadline_, 0);
    tune_kernels();
    judge_changes(0);
    choices_.record_graph({budget_seconds, !choices_.has_skipped() && remaining() > 0});
    spent_before_.reset();
  });
}

bool Tuner::take_turn() {
  const auto race_next_fusion = [&](double least_saving) {
    const std::vector<int> groups = open_groups(least_saving);
    return !groups.empty() && (try_fusion(groups[0], kQuickRounds, kInfinity), true);
  };
  bool has_raced = false;
  saving([&] {
    has_raced =
        race_next_fusion(kLeastSaving * choices_.estimated_seconds()) || race_next_kernel() || race_next_fusion(0);
    if (has_raced || !choices_.has_changes()) return;
    judge_changes(0);
    has_raced = true;  // A rejection may bring back kernels that are not finished.
  });
  return has_raced;
}

std::vector<int> Tuner::open_groups(double least_saving) const {
  const auto saving = [&](int group) { return choices_.groups()[group].expected_saving; };
  std::vector<int> groups(choices_.groups().size());
  std::iota(groups.begin(), groups.end(), 0);
  std::erase_if(groups, [&](int group) { return saving(group) < least_saving || !is_open(group); });
  std::ranges::stable_sort(groups, std::greater(), saving);
  return groups;
}

void Tuner::tune_fusions(double until, double least_saving) {
  trace::Span span("choose a candidate");
  for (const int group : open_groups(least_saving)) {
    if (!is_open(group)) continue;  // An earlier verdict has removed it.
    const CandidateGroup& candidates = choices_.groups()[group];
    const double one_run = candidates.estimated_seconds / static_cast<double>(candidates.candidates.size());
    const double left = until - clock_.seconds();
    const bool may_fit = code_.seconds_for(2, threads_) + 2 * kRoundsToWin * one_run < left;
    span.close();
    const bool measured = may_fit && try_fusion(group, kQuickRounds, left);
    span.next("choose a candidate");
    if (!measured && least_saving == 0) choices_.record_skipped();
  }
}

void Tuner::tune_kernels() {
  while (observe() > 0 && race_next_kernel()) {
  }
}

bool Tuner::race_next_kernel() {
  while (true) {
    trace::Span span("choose configs");
    int next = -1;
    double highest = 0;
    for (int kernel = 0; kernel < std::ssize(choices_.uses()); ++kernel) {
      const KernelUse& use = choices_.uses()[kernel];
      const auto tried = static_cast<double>(choices_.kernel_record(kernel).timings.size());
      // The kernel's time in the model for each second that a race would take, discounted since later races find less.
      const double cost = use.estimated_seconds * static_cast<double>(use.calls);
      const double value = cost / race_seconds(kernel, 2) / (1 + tried);
      if (choices_.is_finished(kernel) || (next >= 0 && value <= highest)) continue;
      next = kernel;
      highest = value;
    }
    if (next < 0) return false;

    // A first race is small, so that a short budget reaches many kernels.
    const bool first = choices_.kernel_record(next).timings.empty();
    std::vector<Kernel> challengers = measurer_.challengers(next, first ? 2 : kChallengers);
    const bool exhausted = challengers.empty();
    while (!challengers.empty() && race_seconds(next, challengers.size()) > remaining()) challengers.pop_back();
    if (challengers.empty() && !exhausted) choices_.record_skipped();
    span.close();
    const bool races = !challengers.empty();
    if (!races || !try_configs(next, std::move(challengers), kQuickRounds)) choices_.record_finished(next);
    if (!races) continue;
    judge_changes(kMeasurableSaving);
    return true;
  }
}

void Tuner::judge_changes(double least_share) {
  if (!choices_.has_changes() ||
      (least_share > 0 && choices_.expected_saving() < least_share * choices_.estimated_seconds()))
    return;
  subject_ = "whole calls";
  if (measurer_.are_changes_faster()) return choices_.adopt_changes();
  choices_.reject_changes();
  timer_->adopt(choices_.schedule());
}

/// The estimated time of a race in which one challenger wins as soon as it can, and the others are dropped early.
double Tuner::race_seconds(int kernel, size_t challengers) const {
  const KernelRecord& record = choices_.kernel_record(kernel);
  const Timing* known = record.find(record.chosen);
  const double once = known ? known->seconds : 1.5 * choices_.uses()[kernel].estimated_seconds;
  const auto count = static_cast<double>(challengers);
  const double runs = 2 * (kRoundsToWin + 1) + (count - 1) * (kQuickRounds + 2);
  return runs * once + code_.seconds_for(challengers, threads_);
}

std::optional<std::string> Tuner::failure_of(const std::function<void()>& measure) {
  std::string failure;
  try {
    measure();
    return std::nullopt;
  } catch (const TooLargeToTime&) {
    failure = "";
  } catch (const Error& error) {
    failure = error.what();
  } catch (const InternalError& error) {
    failure = error.what();
  } catch (const std::bad_alloc&) {
    failure = "there is not enough memory";
  }
  choices_.record_skipped();
  return failure;
}

bool Tuner::try_configs(int kernel, std::vector<Kernel> challengers, int least_rounds) {
  subject_ = choices_.schedule().name(kernel);
  const std::optional<std::string> failure =
      failure_of([&] { measurer_.race_configs(kernel, challengers, least_rounds); });
  if (failure) failures_[kernel] = *failure;
  checkpoint(false);
  return !failure;
}

bool Tuner::try_fusion(int group, int least_rounds, double seconds) {
  subject_ = "fusions";
  bool ended = true;
  if (auto failure = failure_of([&] { ended = measurer_.race_fusion(group, least_rounds, seconds); })) {
    choices_.record_hindrance(group,
                              failure->empty() && deadline_ == kInfinity ? "its buffers are too large" : *failure);
  }
  judge_changes(kMeasurableSaving);
  checkpoint(false);
  return ended;
}

bool Tuner::is_open(int group) const {
  const CandidateGroup& candidates = choices_.groups()[group];
  return candidates.candidates[0].legal() && candidates.hindrance.empty() && !choices_.fusion_record(group) &&
         choices_.stands(group);
}

void Tuner::survey_kernels(const std::set<int>& searched) {
  const trace::Span span("survey kernels");
  saving([&] {
    const int count = static_cast<int>(choices_.uses().size());
    for (int kernel = 0; kernel < count; ++kernel) {
      done_ = static_cast<double>(kernel) / count;
      while (searched.contains(kernel)) {
        std::vector<Kernel> challengers = measurer_.challengers(kernel, kChallengers);
        if (challengers.empty() || !try_configs(kernel, std::move(challengers), kSurveyRounds)) break;
      }
    }
    judge_changes(0);
    // Time all the kernels back to back, so that their shares are comparable.
    for (int kernel = 0; kernel < count; ++kernel) try_configs(kernel, {}, kSurveyRounds + 4);
  });
}

void Tuner::survey_fusions(std::span<const int> groups) {
  constexpr double kLongestRace = 60;
  const trace::Span span("survey fusions");
  saving([&] {
    for (size_t i = 0; i < groups.size(); ++i) {
      done_ = static_cast<double>(i) / static_cast<double>(groups.size());
      if (!is_open(groups[i]) || try_fusion(groups[i], kSurveyRounds, kLongestRace)) continue;
      choices_.record_hindrance(groups[i], fmt::format("it would take over {} s", kLongestRace));
    }
    judge_changes(0);
  });
}

double Tuner::observe() {
  constexpr double kObservingSeconds = 0.05;
  allow_cancelling();
  const double now = clock_.seconds();
  if (observer_ && now - last_observed_ >= kObservingSeconds) {
    last_observed_ = now;
    observer_(spent_before_ ? now / deadline_ : done_, subject_);
  }
  return deadline_ - now;
}

void Tuner::checkpoint(bool last) {
  constexpr double kSavingSeconds = 1;  // A commit waits for the disk.
  if (!last && clock_.seconds() - last_saved_ < kSavingSeconds) return;
  if (spent_before_) choices_.record_graph({*spent_before_ + clock_.seconds()});
  // A store that is locked makes each attempt slow, so after one failure only the last is made.
  last_saved_ = choices_.save() ? clock_.seconds() : kInfinity;
}

void Tuner::saving(const std::function<void()>& work) {
  try {
    work();
  } catch (const Cancelled&) {
    throw;  // Something is waiting, and a later turn saves.
  } catch (...) {
    checkpoint(true);
    throw;
  }
  checkpoint(true);
}

}  // namespace fusee::tune
