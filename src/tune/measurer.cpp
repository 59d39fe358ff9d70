#include "tune/measurer.h"

#include <array>
#include <unordered_set>

#include "support/error.h"
#include "support/hash.h"
#include "support/trace.h"
#include "tune/background.h"

namespace fusee::tune {
namespace {

constexpr size_t kMostConfigs = 64;
// A measurement overrules the cost model only if its time is below this fraction of the time of the model's choice.
// Small gains often come from a passing state of the machine. That is most true of recomputing, whose cost is hidden
// while memory is slow.
constexpr double kBarToUndo = 0.95;
constexpr double kBarToFuse = 0.9;

void put(KernelRecord& record, Timing timing) {
  std::erase_if(record.timings, [&](const Timing& known) { return known.config == timing.config; });
  timing.work = record.work;
  record.timings.push_back(std::move(timing));
}

Timing timing_of(const Kernel& kernel, const Code& code, const Standing& standing) {
  return {.config = kernel.config_text(),
          .state = standing.outcome == Standing::Outcome::kOpen ? Timing::State::kOpen : Timing::State::kJudged,
          .seconds = standing.seconds,
          .error = standing.error,
          .rounds = standing.rounds,
          .registers = code.registers,
          .spills = code.spills,
          .code_bytes = std::ssize(code.image.bytes),
          .compile_seconds = code.compile_seconds};
}

/// The machine's speed drifts, so earlier timings are rescaled by the change in the incumbent, which every race
/// includes.
void rescale(KernelRecord& record, const std::string& incumbent, double seconds) {
  const Timing* earlier = record.find(incumbent);
  if (!earlier || earlier->seconds <= 0) return;
  const double factor = seconds / earlier->seconds;
  for (Timing& timing : record.timings) {
    timing.seconds *= factor;
    timing.error *= factor;
  }
}

uint64_t signature(const Schedule& schedule, size_t step) {
  const Step& call = schedule.plan.steps[step];
  uint64_t hash = schedule.identities[call.kernel];
  for (size_t slot = 0; slot < call.buffers.size(); ++slot) {
    hash = hash_combine(hash_combine(hash, schedule.step_infos[step].operands[slot].buffer),
                        call.buffers[slot].offset.hash());
  }
  return hash;
}

/// The steps of `schedule` that `other` lacks.
std::vector<size_t> own_steps(const Schedule& schedule, const Schedule& other) {
  std::unordered_set<uint64_t> shared;
  for (size_t step = 0; step < other.step_infos.size(); ++step) shared.insert(signature(other, step));
  std::vector<size_t> steps;
  for (size_t step = 0; step < schedule.step_infos.size(); ++step) {
    if (!shared.contains(signature(schedule, step))) steps.push_back(step);
  }
  return steps;
}

/// The first of `parts` equal parts of the steps, if the calls of each kernel divide evenly by `parts`.
std::optional<std::vector<size_t>> first_part(const Schedule& schedule, const std::vector<size_t>& steps, int parts) {
  std::map<int, int> left;
  for (const size_t step : steps) ++left[schedule.plan.steps[step].kernel];
  if (std::ranges::any_of(left, [&](const auto& entry) { return entry.second % parts != 0; })) return std::nullopt;
  std::vector<size_t> part;
  for (const size_t step : steps) {
    int& calls = left[schedule.plan.steps[step].kernel];
    if (calls > 0) part.push_back(step);
    calls -= parts;
  }
  return part;
}

/// The steps in which two schedules differ after `count` candidates were reversed. If the candidates are all alike, it
/// holds only the steps of the first.
struct Difference {
  Difference(const Schedule& a, const Schedule& b, int count)
      : steps{own_steps(a, b), own_steps(b, a)}, candidates(count) {
    require(!steps[0].empty() && !steps[1].empty(), "the kernels are the same either way");
    const std::array parts{first_part(a, steps[0], count), first_part(b, steps[1], count)};
    if (!parts[0] || !parts[1]) return;
    steps = {*parts[0], *parts[1]};
    candidates = 1;
  }

  std::array<std::vector<size_t>, 2> steps;
  int candidates;
};

/// The kernels of `schedule` that any of the differing steps has, on either side.
std::vector<int> kernels_in(const Schedule& schedule, const std::array<const Schedule*, 2>& sides) {
  std::unordered_set<uint64_t> identities;
  for (size_t side = 0; side < 2; ++side) {
    for (const size_t step : own_steps(*sides[side], *sides[1 - side]))
      identities.insert(sides[side]->identities[sides[side]->plan.steps[step].kernel]);
  }
  std::vector<int> kernels;
  for (int kernel = 0; kernel < std::ssize(schedule.kernels); ++kernel) {
    if (identities.contains(schedule.identities[kernel])) kernels.push_back(kernel);
  }
  return kernels;
}

}  // namespace

std::unique_ptr<Bench> Measurer::set_up(std::vector<Contender> contenders) {
  constexpr double kLiveSeconds = 1;  // This also bounds the memory that a host lends for checking bits.
  allow_cancelling();
  return timer_.set_up(std::move(contenders), is_live() ? kLiveSeconds : seconds_left_());
}

Sampler Measurer::in_live_calls(Bench& bench, std::span<const int> contenders, std::vector<Entrant> entrants,
                                int64_t runs) {
  // No host's call gets a contender that takes this much more CPU time on the bench. Its samples follow from that
  // ratio.
  constexpr double kMuchSlower = 1.5;
  std::vector<double> ratios;
  std::vector<int> places;  // Among the entrants that do run.
  std::vector<Entrant> running;
  for (size_t i = 0; i < entrants.size(); ++i) {
    allow_cancelling();
    const double start = thread_seconds();
    bench.sample(contenders[i]);
    ratios.push_back(thread_seconds() - start);
    const bool runs_live = ratios[i] <= kMuchSlower * ratios[0];
    places.push_back(runs_live ? static_cast<int>(running.size()) : -1);
    if (runs_live) running.push_back(std::move(entrants[i]));
  }
  // The incumbent's sample for a round is taken as soon as any entrant needs it.
  return [=, live = calls_->set_up(running), incumbent = std::vector<double>(),
          rounds = std::vector<size_t>(places.size())](int entrant) mutable {
    const size_t round = rounds[entrant]++;
    if (places[entrant] > 0) return live(places[entrant]) / static_cast<double>(runs);
    if (incumbent.size() <= round) incumbent.push_back(live(0) / static_cast<double>(runs));
    return incumbent[round] * (entrant == 0 ? 1 : ratios[entrant] / ratios[0]);
  };
}

std::vector<Kernel> Measurer::challengers(int kernel, size_t count) const {
  const KernelRecord& record = choices_.kernel_record(kernel);
  const Kernel& best = choices_.schedule().kernels[kernel];
  std::vector<Kernel> found;
  if (record.timings.size() >= kMostConfigs) return found;
  std::unordered_set<std::string> seen{best.config_text()};
  const auto offer = [&](std::vector<Kernel> variants) {
    for (Kernel& variant : variants) {
      const std::string text = variant.config_text();
      const Timing* timing = record.find(text);
      const bool tried = timing && timing->state != Timing::State::kOpen;
      if (found.size() < count && !tried && seen.insert(text).second) found.push_back(std::move(variant));
    }
  };
  Kernel usual = best;
  choices_.device().set_default_config(usual);
  offer(choices_.device().shortlist(usual));
  if (found.size() < count) offer(choices_.device().neighbours(best));
  return found;
}

bool Measurer::compiles(std::span<const Kernel> kernels) {
  try {
    code_.get(kernels, threads_);
    return true;
  } catch (const InternalError&) {
    return false;
  }
}

void Measurer::race_configs(int kernel, std::vector<Kernel> challengers, int least_rounds) {
  const Schedule& schedule = choices_.schedule();
  trace::Span span("time kernel", trace::Kind::kMeasurement);
  span.describe("{}, {} configs", schedule.name(kernel), challengers.size() + 1);
  std::vector<Kernel> kernels = std::move(challengers);
  kernels.insert(kernels.begin(), schedule.kernels[kernel]);
  KernelRecord record = choices_.kernel_record(kernel);
  if (!compiles(kernels)) {
    const auto reject = [&](const Kernel& challenger) {
      if (compiles(std::span(&challenger, 1))) return false;
      put(record, {.config = challenger.config_text(), .state = Timing::State::kRejected});
      return true;
    };
    kernels.erase(std::remove_if(kernels.begin() + 1, kernels.end(), reject), kernels.end());
  }
  const std::vector<const Code*> codes = code_.get(kernels, threads_);

  trace::Span stage("set up the bench");
  const size_t step = choices_.uses()[kernel].steps[0];
  std::vector<Contender> contenders;
  for (size_t i = 0; i < kernels.size(); ++i) {
    Contender::Call call{schedule.plan.steps[step], &schedule.step_infos[step], &kernels[i], &codes[i]->image};
    choices_.device().fit_step(call.step, kernels[i]);
    contenders.push_back({{std::move(call)}});
  }
  const std::unique_ptr<Bench> bench = set_up(std::move(contenders));

  stage.next("compare bits");
  std::vector<int> admitted{0};
  for (int i = 1; i < std::ssize(kernels) && !expired(); ++i) {
    if (bench->matches(i)) {
      admitted.push_back(i);
    } else {
      put(record, {.config = kernels[i].config_text(), .state = Timing::State::kRejected});
    }
  }
  stage.next("race");
  Sampler sample = [&](int contender) { return bench->sample(admitted[contender]); };
  if (is_live()) {
    std::vector<Schedule> rivals(admitted.size(), schedule);
    std::vector<Entrant> entrants;
    for (size_t i = 0; i < admitted.size(); ++i) {
      rivals[i].kernels[kernel] = kernels[admitted[i]];
      rivals[i].fit_steps(choices_.device());
      entrants.push_back({&rivals[i], {kernel}});
    }
    sample = in_live_calls(*bench, admitted, std::move(entrants), std::max<int64_t>(choices_.uses()[kernel].calls, 1));
  }
  const RaceResult result = confirmed_race(static_cast<int>(admitted.size()), sample, [this] { return expired(); },
                                           {.least_rounds = least_rounds});
  if (result.standings[0].rounds == 0) return;

  stage.next("record");
  rescale(record, kernels[0].config_text(), result.standings[0].seconds);
  for (size_t i = 0; i < admitted.size(); ++i) {
    put(record, timing_of(kernels[admitted[i]], *codes[admitted[i]], result.standings[i]));
  }
  record.chosen = kernels[admitted[result.winner]].config_text();
  choices_.record_kernel(kernel, std::move(record));
}

bool Measurer::race_fusion(int group, int least_rounds, double seconds) {
  trace::Span span("time fusion", trace::Kind::kMeasurement);
  const std::vector<FusionCandidate>& candidates = choices_.groups()[group].candidates;
  span.describe("{} candidates", candidates.size());
  trace::Span stage;
  Schedule other = choices_.flipped(group);
  stage.next("compare schedules");
  const std::array<const Schedule*, 2> sides{&choices_.schedule(), &other};
  const Difference difference(*sides[0], *sides[1], static_cast<int>(candidates.size()));
  const auto& steps = difference.steps;

  std::vector<Kernel> kernels;
  double round_seconds = 0;
  for (size_t side = 0; side < 2; ++side) {
    const std::vector<KernelUse> uses = kernel_uses(*sides[side], choices_.device());
    for (const size_t step : steps[side]) {
      const int kernel = sides[side]->plan.steps[step].kernel;
      kernels.push_back(sides[side]->kernels[kernel]);
      round_seconds += uses[kernel].estimated_seconds;
    }
  }
  const double compile_seconds = code_.seconds_for(kernels, threads_.count);
  if (compile_seconds + (kRoundsToWin + 2) * round_seconds > seconds) return false;
  stage.close();
  const std::vector<const Code*> codes = code_.get(kernels, threads_);

  stage.next("set up the bench");
  std::vector<Contender> contenders{{}, {.other_schedule = &other}};
  for (size_t side = 0, i = 0; side < 2; ++side) {
    for (const size_t step : steps[side]) {
      contenders[side].calls.push_back(
          {sides[side]->plan.steps[step], &sides[side]->step_infos[step], &kernels[i], &codes[i]->image});
      ++i;
    }
  }
  const std::unique_ptr<Bench> bench = set_up(std::move(contenders));
  if (expired()) return false;
  stage.next("compare bits");
  require(bench->matches(1), "the two ways give different bits, which is a fault in Fusee");

  stage.next("race");
  Sampler sample = [&](int side) { return bench->sample(side) / difference.candidates; };
  if (is_live()) {
    sample = in_live_calls(*bench, std::array{0, 1},
                           {{sides[0], kernels_in(*sides[0], sides)}, {sides[1], kernels_in(*sides[1], sides)}},
                           std::ssize(candidates));
  }
  const RaceResult result =
      confirmed_race(2, sample, [this] { return expired(); },
                     {.bar = candidates[0].fused ? kBarToUndo : kBarToFuse, .least_rounds = least_rounds});
  if (result.standings[1].outcome == Standing::Outcome::kOpen) return false;
  stage.next("record");
  const bool was_fused = candidates[0].fused;
  const FusionRecord record{.fused = was_fused == (result.winner == 0),
                            .separate_seconds = result.standings[was_fused ? 1 : 0].seconds,
                            .fused_seconds = result.standings[was_fused ? 0 : 1].seconds};
  if (result.winner == 1) timer_.adopt(other);
  choices_.record_fusion(group, record, std::move(other));
  return true;
}

bool Measurer::are_changes_faster() {
  constexpr int kLeastRepeatedRounds = 3;
  if (!calls_) return true;
  const trace::Span span("time calls", trace::Kind::kMeasurement);
  try {
    const std::array entrants{Entrant{&choices_.adopted()}, Entrant{&choices_.schedule()}};
    return is_faster(calls_->set_up(entrants), is_live() ? kLeastLiveRounds : kLeastRepeatedRounds,
                     [this] { return expired(); });
  } catch (const Error&) {
    return true;
  }
}

bool is_faster(const Sampler& sample, int least_rounds, const std::function<bool()>& expired) {
  int samples = 0;
  const auto is_over = [&] { return ++samples > 2 * least_rounds && expired(); };
  const RaceResult result = race(2, sample, is_over, {.bar = 1, .least_rounds = least_rounds});
  return result.standings[1].seconds < result.standings[0].seconds;
}

}  // namespace fusee::tune
