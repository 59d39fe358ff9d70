// Medians and their confidence intervals, for noisy timings.
#pragma once

#include <vector>

namespace fusee::tune {

/// A sample's median, and bounds on the true one.
struct Interval {
  double median = 0;
  double low = 0;
  double high = 0;
};

/// Each bound is wrong with a probability of at most `risk`, whatever the noise's distribution: they are order
/// statistics, as in a sign test. With too few samples for that they are infinite. There must be at least one.
Interval median_interval(std::vector<double> samples, double risk);

/// Half the width of the median's 95% confidence interval, or of the samples' range if they are too few for one.
double median_error(const std::vector<double>& samples);

}  // namespace fusee::tune
