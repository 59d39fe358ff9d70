#include "tune/statistics.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "support/error.h"

namespace fusee::tune {

Interval median_interval(std::vector<double> samples, double risk) {
  invariant(!samples.empty(), "a median needs a sample");
  std::ranges::sort(samples);
  const int count = static_cast<int>(samples.size());
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  Interval result{(samples[(count - 1) / 2] + samples[count / 2]) / 2, -kInfinity, kInfinity};

  // Sample k is above the true median only if at most k samples are below it.
  double exactly = std::ldexp(1, -count);
  double at_most = exactly;
  for (int k = 0; at_most <= risk && k < count / 2; ++k) {
    result.low = samples[k];
    result.high = samples[count - 1 - k];
    exactly *= static_cast<double>(count - k) / (k + 1);
    at_most += exactly;
  }
  return result;
}

double median_error(const std::vector<double>& samples) {
  const Interval interval = median_interval(samples, 0.025);
  if (std::isfinite(interval.low)) return (interval.high - interval.low) / 2;
  const auto [least, most] = std::ranges::minmax(samples);
  return (most - least) / 2;
}

}  // namespace fusee::tune
