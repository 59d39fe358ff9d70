// Draws the speed-ups of a benchmark report as an SVG chart.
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
  /// A timestamp for each label makes a line chart. If this is empty, the chart has bars.
  std::vector<double> times;
  std::vector<Series> series;
};

/// A complete SVG document, which can also be embedded in HTML.
std::string to_svg(const Chart& chart);

}  // namespace fusee::bench
