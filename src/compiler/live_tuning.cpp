#include "compiler/live_tuning.h"

#include <algorithm>
#include <atomic>
#include <cmath>

#include "compiler/live_race.h"
#include "runtime/code.h"
#include "support/fork.h"
#include "support/stopwatch.h"
#include "tune/background.h"

namespace fusee {
namespace {

/// The share of the calls' time that tuning may take.
constexpr double kShare = 0.05;
/// The credit that starts a turn, which is about what one costs.
constexpr double kTurnSeconds = 0.02;

}  // namespace

/// The cost model's work for a call, as a multiple of that at the hints.
class LiveTuning::Work {
 public:
  explicit Work(const Program& program) {
    std::map<int, int> steps;
    for (const Step& step : program.run.steps) {
      if (steps[step.kernel]++ == 0) kernels_.push_back({step.kernel, step.work});
    }
    for (Term& term : kernels_) term.steps = steps[term.kernel];
    is_fixed_ = std::ranges::all_of(kernels_, [](const Term& term) { return term.cycles.is_constant(); });
    at_hints_ = cycles(hints_of(program.symbols));
  }

  double of(std::span<const int64_t> sizes) const { return is_fixed_ ? 1 : cycles(sizes) / at_hints_; }

 private:
  struct Term {
    int kernel;
    Dim cycles;
    int steps = 0;
  };

  double cycles(std::span<const int64_t> sizes) const {
    constexpr double kOverhead = 1e4;  // So that all tiny calls share a range.
    double total = kOverhead;
    try {
      for (const Term& term : kernels_)
        total += term.steps * std::max(static_cast<double>(term.cycles.evaluate(sizes)), 0.0);
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the call itself will refuse these sizes.
    }
    return total;
  }

  std::vector<Term> kernels_;
  bool is_fixed_ = true;
  double at_hints_ = 1;
};

class LiveTuning::Range final : public RunListener, public tune::Chore, public std::enable_shared_from_this<Range> {
 public:
  /// The home range.
  Range(std::shared_ptr<const Work> work, std::shared_ptr<Compilation> compilation,
        std::shared_ptr<const Executable> first)
      : work_(std::move(work)),
        compilation_(std::move(compilation)),
        own_(std::move(first)),
        revision_(compilation_->revision()),
        is_settled_(compilation_->was_settled()) {}
  /// Any other range.
  Range(std::shared_ptr<const Work> work, std::shared_ptr<Range> home)
      : work_(std::move(work)), home_(std::move(home)) {}

  void close() { is_closed_ = true; }

  std::shared_ptr<const Executable> next_executable() {
    std::shared_ptr<const Executable> best = best_executable();
    if (is_settled_) return best;
    std::shared_ptr<LiveRace> race;
    {
      const BriefLock lock(mutex_);
      if (watched_original_ != best) {
        watched_ = best->watched(weak_from_this(), false);
        watched_original_.swap(best);  // The old one is unmapped after the lock.
      }
      if (!race_) return watched_;
      race = race_;
    }
    if (std::shared_ptr<const Executable> entrant = race->next_executable()) return entrant;
    const BriefLock lock(mutex_);
    return watched_;
  }

  void ran(const Run& run) override {
    // A first call is slow for other reasons, and may be the only one.
    if (!has_had_calls_.exchange(true, std::memory_order_relaxed) || is_settled_) return;
    std::shared_ptr<LiveRace> race;
    double credit = 0;
    bool starts_turn = false;
    {
      const BriefLock lock(mutex_);
      credit = credit_ += kShare * run.seconds;
      starts_turn = credit >= kTurnSeconds && !is_in_turn_.exchange(true);
      if (starts_turn) latest_sizes_.assign(run.sizes.begin(), run.sizes.end());
      note_time_of_call();
      race = race_;
    }
    if (starts_turn) tune::queue_turn(weak_from_this());
    const double lost = race ? race->record(run, work_->of(run.sizes) / work_at_hints_) : 0;
    const double cost = lost + tune::lend_core(run.seconds, credit);
    if (cost == 0) return;
    const BriefLock lock(mutex_);
    credit_ -= cost;
  }

  void take_turn() override {
    try {
      is_settled_ = !tune_once();
    } catch (const std::exception&) {
      is_settled_ = true;  // Trouble in tuning never reaches a call.
    }
    if (is_settled_ && home_) compilation_.reset();
  }

  bool is_unwanted() const override { return is_closed_ || (home_ ? *home_ : *this).compilation_->is_awaited(); }

  void end_turn(double cpu_seconds, double lent_seconds) override {
    std::shared_ptr<LiveRace> race;  // It is freed after the lock.
    const BriefLock lock(mutex_);
    race_.swap(race);
    // The calls that lent time have paid for it already. A turn that could do nothing is not tried again at once.
    credit_ = std::min(credit_, kTurnSeconds) - std::max(std::max(cpu_seconds, kTurnSeconds / 4) - lent_seconds, 0.0);
    is_in_turn_ = false;
  }

 private:
  /// Takes the samples of the compilation's races from this range's calls.
  class Timer final : public tune::CallTimer {
   public:
    Timer(Range& range, tune::Assembler assemble) : range_(range), assemble_(std::move(assemble)) {}

    bool is_live() const override { return true; }
    tune::Sampler set_up(std::span<const tune::Entrant> entrants) override {
      std::vector<LiveRace::Entrant> mapped;
      for (const auto& [schedule, kernels] : entrants)
        mapped.push_back({range_.map(assemble_(*schedule), Tenure::kTrial), kernels});
      return range_.start_race(std::move(mapped));
    }

   private:
    Range& range_;
    tune::Assembler assemble_;
  };

  std::shared_ptr<const Executable> best_executable() {
    // A report, or tuning at once, may have changed the home program. After a turn, that turn maps it.
    if (!home_ && !is_in_turn_) map_latest_program();
    {
      const BriefLock lock(mutex_);
      if (own_) return own_;
    }
    return home_->best_executable();
  }

  std::shared_ptr<const Executable> map(const Program& program, Tenure tenure) const {
    std::shared_ptr<const Executable> earlier;
    {
      const Range& home = home_ ? *home_ : *this;
      const BriefLock lock(home.mutex_);
      earlier = home.own_;
    }
    return earlier->successor(program, tenure);
  }

  void map_latest_program() {
    const int latest = compilation_->revision();
    if (revision_ == latest) return;
    std::shared_ptr<const Executable> mapped = map(*compilation_->program(), Tenure::kLasting);
    const BriefLock lock(mutex_);
    own_.swap(mapped);  // The old one is unmapped after the lock.
    revision_ = latest;
  }

  /// Returns whether anything is left to try.
  bool tune_once() {
    const bool is_new = !compilation_;
    if (is_new) {
      compilation_ = home_->compilation_->at_sizes(latest_sizes_);
      work_at_hints_ = work_->of(latest_sizes_);
    }
    const auto make_timer = [this](tune::Assembler assemble) {
      return std::make_unique<Timer>(*this, std::move(assemble));
    };
    const bool has_more = is_new || compilation_->take_turn(make_timer);
    if (revision_ == compilation_->revision()) return has_more;
    if (!home_ || own_ || beats_home_program()) {
      map_latest_program();
    } else {
      revision_ = compilation_->revision();
    }
    return has_more;
  }

  bool beats_home_program() {
    return tune::is_faster(start_race({{home_->best_executable()}, {map(*compilation_->program(), Tenure::kTrial)}}),
                           tune::kLeastLiveRounds, [] { return false; });
  }

  tune::Sampler start_race(std::vector<LiveRace::Entrant> entrants) {
    for (auto& [executable, kernels] : entrants) executable = executable->watched(weak_from_this(), !kernels.empty());
    const auto race = std::make_shared<LiveRace>(std::move(entrants), [this] { return have_calls_stopped(); });
    std::shared_ptr<LiveRace> earlier = race;  // It is freed after the lock.
    const BriefLock lock(mutex_);
    race_.swap(earlier);
    return [race](int entrant) { return race->sample(entrant); };
  }

  void note_time_of_call() {
    const double now = clock_.seconds();
    longest_gap_ = std::max(0.9 * longest_gap_, now - std::exchange(last_call_, now));
  }

  /// A race gives way to others once the calls have paused for much longer than usual, and ends in any case after a
  /// long pause.
  bool have_calls_stopped() const {
    constexpr double kLeastPause = 1;
    constexpr double kLongPause = 60;
    constexpr double kUsualGaps = 4;
    const double least = tune::are_turns_waiting() ? kLeastPause : kLongPause;
    const BriefLock lock(mutex_);
    return clock_.seconds() - last_call_ > least + kUsualGaps * longest_gap_;
  }

  const std::shared_ptr<const Work> work_;
  const std::shared_ptr<Range> home_;  ///< Null for the home range itself.
  /// Away from home, only turns use these two. The first turn sets them.
  std::shared_ptr<Compilation> compilation_;
  std::atomic<double> work_at_hints_ = 1;

  mutable std::mutex mutex_;               ///< Guards all up to the atomics.
  std::shared_ptr<const Executable> own_;  ///< Null while the home program serves this range.
  std::shared_ptr<const Executable> watched_;
  std::shared_ptr<const Executable> watched_original_;
  std::shared_ptr<LiveRace> race_;
  double credit_ = 0;
  std::vector<int64_t> latest_sizes_;  ///< Those of the call that started the turn.
  Stopwatch clock_;
  double last_call_ = 0;
  double longest_gap_ = 0;  ///< Between recent calls.

  std::atomic<int> revision_ = 0;  ///< The compilation's revision that was last mapped, or found slower.
  std::atomic<bool> is_settled_ = false;
  std::atomic<bool> has_had_calls_ = false;
  std::atomic<bool> is_in_turn_ = false;
  std::atomic<bool> is_closed_ = false;
};

LiveTuning::LiveTuning(std::shared_ptr<Compilation> compilation, std::shared_ptr<const Executable> first)
    : work_(std::make_shared<const Work>(first->program())),
      home_(std::make_shared<Range>(work_, std::move(compilation), std::move(first))) {}

LiveTuning::~LiveTuning() {
  home_->close();
  for (const auto& entry : ranges_) entry.second->close();
}

std::shared_ptr<const Executable> LiveTuning::executable_for(std::span<const int64_t> sizes) {
  const double work = work_->of(sizes);
  const int key = work == 1 ? 0 : static_cast<int>(std::lround(std::log2(work)));
  Range* range = home_.get();
  if (key != 0) {
    const BriefLock lock(mutex_);
    std::shared_ptr<Range>& entry = ranges_[key];
    if (!entry) entry = std::make_shared<Range>(work_, home_);
    range = entry.get();
  }
  return range->next_executable();
}

}  // namespace fusee
