#include "tune/race.h"

#include <algorithm>
#include <numeric>
#include <optional>
#include <random>

#include "tune/statistics.h"

namespace fusee::tune {
namespace {

using Outcome = Standing::Outcome;

/// The test is repeated after each round, so its risk is far below the 5% that a whole race may have.
constexpr double kRiskOfFalseWin = 1.0 / (1 << kRoundsToWin);
/// To drop a slightly faster challenger costs little, and to keep all the slow ones costs the budget.
constexpr double kRiskOfFalseLoss = 1.0 / 8;
constexpr double kFarBehind = 1.15;

bool is_hopeless(const std::vector<double>& ratios, const RaceRules& rules) {
  if (std::ssize(ratios) < rules.least_rounds) return false;
  const Interval interval = median_interval(ratios, kRiskOfFalseLoss);
  return std::ranges::min(ratios) > kFarBehind * rules.bar || interval.low > rules.bar ||
         (std::ssize(ratios) >= kRoundsToWin && interval.median > rules.bar);
}

double median(const std::vector<double>& samples) { return median_interval(samples, 0).median; }

class Race {
 public:
  Race(int contenders, const RaceRules& rules) : rules_(rules), running_(contenders), ratios_(contenders) {
    std::iota(running_.begin(), running_.end(), 0);
    result_.standings.resize(contenders);
  }

  bool is_over() const {
    const auto rounds = std::ssize(incumbent_);
    return result_.winner != 0 || rounds >= rules_.most_rounds ||
           (running_.size() == 1 && rounds >= rules_.least_rounds);
  }

  /// Returns whether the round was complete.
  bool run_round(const std::function<double(int)>& sample, const std::function<bool()>& expired) {
    constexpr double kShortest = 1e-12;
    std::ranges::shuffle(running_, random_);
    std::vector<double> seconds(ratios_.size());
    for (const int contender : running_) {
      if (expired()) return false;
      seconds[contender] = std::max(sample(contender), kShortest);
    }
    incumbent_.push_back(seconds[0]);
    for (const int contender : running_) ratios_[contender].push_back(seconds[contender] / seconds[0]);
    judge();
    return true;
  }

  RaceResult finish(bool cut_short) && {
    if (incumbent_.empty()) return std::move(result_);
    const double base = median(incumbent_);
    for (size_t i = 0; i < ratios_.size(); ++i) {
      Standing& standing = result_.standings[i];
      standing.rounds = static_cast<int>(ratios_[i].size());
      standing.seconds = base * median(ratios_[i]);
      standing.error = i == 0 ? median_error(incumbent_) : base * median_error(ratios_[i]);
    }
    const double best = result_.standings[result_.winner].seconds;
    for (const int contender : running_) {
      Standing& standing = result_.standings[contender];
      const bool open = cut_short || (result_.winner != 0 && standing.seconds < best);
      standing.outcome = open ? Outcome::kOpen : Outcome::kLost;
    }
    if (!cut_short) result_.standings[result_.winner].outcome = Outcome::kWon;
    return std::move(result_);
  }

 private:
  void judge() {
    std::optional<double> best;
    for (const int contender : std::vector(running_)) {
      if (contender == 0) continue;
      const Interval ratio = median_interval(ratios_[contender], kRiskOfFalseWin);
      if (ratio.high < rules_.bar && (!best || ratio.median < *best)) {
        best = ratio.median;
        result_.winner = contender;
      } else if (is_hopeless(ratios_[contender], rules_)) {
        result_.standings[contender].outcome = Outcome::kLost;
        std::erase(running_, contender);
      }
    }
  }

  RaceRules rules_;
  std::vector<int> running_;
  std::vector<double> incumbent_;
  std::vector<std::vector<double>> ratios_;
  std::mt19937 random_{std::random_device()()};
  RaceResult result_;
};

}  // namespace

RaceResult race(int contenders, const std::function<double(int)>& sample, const std::function<bool()>& expired,
                const RaceRules& rules) {
  Race state(contenders, rules);
  bool complete = true;
  while (complete && !state.is_over()) complete = state.run_round(sample, expired);
  return std::move(state).finish(!complete);
}

RaceResult confirmed_race(int contenders, const std::function<double(int)>& sample,
                          const std::function<bool()>& expired, const RaceRules& rules) {
  RaceResult result = race(contenders, sample, expired, rules);
  const int winner = result.winner;
  if (winner == 0) return result;
  const RaceResult again = race(2, [&](int which) { return sample(which == 0 ? 0 : winner); }, expired, rules);
  if (again.winner == 1) return result;

  Standing& standing = result.standings[winner];
  standing.outcome = again.standings[1].outcome;
  if (standing.outcome == Outcome::kLost) {
    const double scale = result.standings[0].seconds / again.standings[0].seconds;
    standing.seconds = scale * again.standings[1].seconds;
    standing.error = scale * again.standings[1].error;
  }
  result.standings[0].outcome = again.standings[0].outcome;
  result.winner = 0;
  return result;
}

}  // namespace fusee::tune
