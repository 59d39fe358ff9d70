// The decision logic, on a fake clock.
#include "tune/race.h"

#include <gmock/gmock.h>

#include <cmath>
#include <set>

#include "testing/random.h"
#include "tune/budget.h"
#include "tune/statistics.h"

namespace fusee::tune {
namespace {

using Outcome = Standing::Outcome;

/// Each sample takes its contender's true time, times what `noise` gives for the moment.
struct FakeClock {
  RaceResult run(const RaceRules& rules = {}) {
    const auto sample = [&](int contender) {
      const double taken = seconds[contender] * noise(now);
      now += taken;
      order.push_back(contender);
      return taken;
    };
    return race(static_cast<int>(seconds.size()), sample, [&] { return now >= deadline; }, rules);
  }

  std::vector<double> seconds;
  std::function<double(double now)> noise = [](double) { return 1; };
  double deadline = INFINITY;
  double now = 0;
  std::vector<int> order;
};

/// A few percent of jitter, and now and then another process that takes the core.
std::function<double(double)> busy_machine(test::Random& random) {
  return [&](double) { return random.real(1, 1.06) * (random.chance(0.25) ? random.real(1.5, 8) : 1); };
}

TEST(Median, BoundsAreTheOrderStatisticsOfASignTest) {
  const Interval twenty =
      median_interval({20, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16, 17, 18, 19}, 0.025);
  EXPECT_EQ(std::tuple(twenty.low, twenty.median, twenty.high), std::tuple(6, 10.5, 15));
  EXPECT_EQ(median_interval({1, 2, 3, 4, 5}, 0.025).high, INFINITY);
  EXPECT_EQ(median_interval({1, 2, 3, 4, 5, 6}, 0.025).high, 6);
  EXPECT_EQ(median_error({1, 2, 5}), 2);
}

TEST(Race, TheFastestChallengerWinsAsSoonAsItCan) {
  const RaceResult result = FakeClock{{1, 0.95, 0.8, 1.05}}.run();
  EXPECT_EQ(result.winner, 2);
  EXPECT_EQ(result.standings[2].outcome, Outcome::kWon);
  EXPECT_EQ(result.standings[2].rounds, kRoundsToWin);
  EXPECT_DOUBLE_EQ(result.standings[2].seconds, 0.8);
  for (const int loser : {0, 1, 3}) EXPECT_EQ(result.standings[loser].outcome, Outcome::kLost);
}

TEST(Race, LosersAreDroppedEarlyAndTheWorstFirst) {
  const RaceResult result = FakeClock{{1, 2, 1.05}}.run();
  EXPECT_EQ(result.winner, 0);
  EXPECT_EQ(result.standings[1].rounds, 2);
  EXPECT_EQ(result.standings[2].rounds, 3);
  EXPECT_EQ((FakeClock{{1, 2}}.run({.least_rounds = 7}).standings[1].rounds), 7);
}

TEST(Race, AGainWithinTheMarginIsNone) { EXPECT_EQ((FakeClock{{1, 0.995}}.run().winner), 0); }

TEST(Race, EachRoundHasEveryoneOnceInChangingOrder) {
  FakeClock clock{{1, 0.9, 0.9, 0.9}};
  clock.run();
  std::set<std::vector<int>> orders;
  for (auto round = clock.order.begin(); round != clock.order.end(); round += 4) {
    EXPECT_THAT(*orders.emplace(round, round + 4).first, ::testing::UnorderedElementsAre(0, 1, 2, 3));
  }
  EXPECT_GT(orders.size(), 1);
}

TEST(Race, DriftCancels) {
  const RaceResult result = FakeClock{{1, 0.8}, [](double now) { return 1 + now / 20; }}.run();
  EXPECT_EQ(result.winner, 1);
  EXPECT_NEAR(result.standings[1].seconds / result.standings[0].seconds, 0.8, 0.06);
}

TEST(Race, OnABusyMachineEqualsRarelyWinAndRealGainsMostlyDo) {
  test::Random random(1);
  int false_wins = 0;
  int true_wins = 0;
  for (int trial = 0; trial < 1000; ++trial) {
    false_wins += FakeClock{{1, 1}, busy_machine(random)}.run().winner;
    true_wins += FakeClock{{1, 0.8}, busy_machine(random)}.run().winner;
  }
  EXPECT_LT(false_wins, 25);
  EXPECT_GT(true_wins, 650);
}

TEST(Race, AWinMustBeRepeated) {
  for (const int mood_samples : {2 * kRoundsToWin, 1000}) {
    int samples = 0;
    const auto sample = [&](int contender) {
      return ++samples, contender == 0 ? 1 : samples <= mood_samples ? 0.9 : 1.1;
    };
    const RaceResult result = confirmed_race(2, sample, [] { return false; });
    EXPECT_EQ(result.winner, mood_samples == 1000 ? 1 : 0);
    EXPECT_DOUBLE_EQ(result.standings[1].seconds, mood_samples == 1000 ? 0.9 : 1.1);
  }
}

TEST(Race, TheDeadlineLeavesItOpen) {
  FakeClock clock{.seconds = {1, 0.5}, .deadline = 5};
  const RaceResult result = clock.run();
  EXPECT_EQ(result.winner, 0);
  EXPECT_EQ(result.standings[1].outcome, Outcome::kOpen);
  EXPECT_EQ(result.standings[1].rounds, 3);
  EXPECT_LE(clock.now, 6);
  EXPECT_EQ((FakeClock{.seconds = {1, 0.5}, .deadline = 0}.run().standings[0].rounds), 0);
}

TEST(Budget, ShrinksWithTheRunTimeUnlessItIsGiven) {
  EXPECT_EQ(budget_seconds(Effort::kDefault, {}, 0.1), 0.5);
  EXPECT_DOUBLE_EQ(budget_seconds(Effort::kDefault, {}, 1e-3), 0.1);
  EXPECT_EQ(budget_seconds(Effort::kDefault, {}, 1e-5), 0);
  EXPECT_EQ(budget_seconds(Effort::kNone, {}, 0.1), 0);
  EXPECT_EQ(budget_seconds(Effort::kMax, {}, 1e-5), 60);
  EXPECT_EQ(budget_seconds(Effort::kNone, 3, 1e-5), 3);
}

TEST(Budget, RegionsShareItByRunTimeAndEqualOnesPoolTheirShares) {
  SharedBudget budget;
  for (int layer = 0; layer < 48; ++layer) budget.add(1, 0x1p-13);
  budget.add(2, 16 * 0x1p-13);
  EXPECT_EQ(budget.seconds_for(1, Effort::kDefault, {}), 0.375);
  EXPECT_EQ(budget.seconds_for(2, Effort::kDefault, {}), 0.125);
}

TEST(Budget, IsSpentOnceOverAllCompiles) {
  EXPECT_FALSE(is_settled({0.3}, 0.5));
  EXPECT_TRUE(is_settled({0.5}, 0.5));
  EXPECT_FALSE(is_settled({0.5}, 60));
  EXPECT_TRUE(is_settled({0.5, true}, 60));
}

}  // namespace
}  // namespace fusee::tune
