#pragma once

#include "tools/bench/comparison.h"

namespace fusee::bench {

struct Chart {
  struct Series {
    std::string name;
    std::vector<std::optional<Estimate>> points;  ///< One for each label.
  };

  std::string title;
  std::vector<std::string> labels;
  /// With a time for each label it is drawn as lines, and else as bars.
  std::vector<double> times;
  std::vector<Series> series;
};

/// A whole image, which may also stand in a page.
std::string to_svg(const Chart& chart);

}  // namespace fusee::bench
