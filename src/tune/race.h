// Races: repeated, interleaved timings that decide whether any challenger is really faster than the incumbent.
#pragma once

#include <cstdint>
#include <functional>
#include <vector>

namespace fusee::tune {

struct RaceRules {
  /// A challenger wins once its time over the incumbent's is shown to be below this.
  double bar = 0.99;
  /// No challenger is dropped before this many rounds. A winner needs kRoundsToWin in any case.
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
  int rounds = 0;  ///< If 0, the times are unset.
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

/// Like race(), but a winner must then beat the incumbent a second time. A passing state of the machine, such as a
/// neighbour's cache traffic, can favour the slower code for the length of a whole race.
RaceResult confirmed_race(int contenders, const std::function<double(int contender)>& sample,
                          const std::function<bool()>& expired, const RaceRules& rules = {});

}  // namespace fusee::tune
