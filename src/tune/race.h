#pragma once

#include <cstdint>
#include <functional>
#include <vector>

namespace fusee::tune {

struct RaceRules {
  /// A challenger wins once its time over the incumbent's is shown to be below this.
  double bar = 0.99;
  /// Nobody is dropped earlier. A winner needs kRoundsToWin in any case.
  int least_rounds = 2;
  int most_rounds = 40;
};

inline constexpr int kRoundsToWin = 8;

struct Standing {
  enum class Outcome : uint8_t {
    kWon,
    kLost,
    kOpen,  ///< It might have won, given more time.
  };

  Outcome outcome = Outcome::kOpen;
  int rounds = 0;  ///< With none, the rest is unset.
  /// For a challenger, the incumbent's median times the median of its ratios to it, so that drift cancels.
  double seconds = 0;
  double error = 0;
};

struct RaceResult {
  std::vector<Standing> standings;
  int winner = 0;
};

/// Times contender 0, the incumbent, against the others. Each round takes one `sample` of everyone who is left, in a
/// new order, and only times from the same round are compared. `expired` is asked before each sample.
RaceResult race(int contenders, const std::function<double(int contender)>& sample,
                const std::function<bool()>& expired, const RaceRules& rules = {});

/// As race(), but a winner must then beat the incumbent a second time. A machine has moods, such as a neighbour's
/// traffic in the cache, in which the slower of two is the faster, and one race can fall within one.
RaceResult confirmed_race(int contenders, const std::function<double(int contender)>& sample,
                          const std::function<bool()>& expired, const RaceRules& rules = {});

}  // namespace fusee::tune
