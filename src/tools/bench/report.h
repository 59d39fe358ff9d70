// Renders a comparison of benchmark results as a table or a chart, for `fusee bench report`.
#pragma once

#include "tools/bench/comparison.h"

namespace fusee::bench {

struct ReportStyle {
  std::string report = "speedup";  ///< latest, latest_grouped, speedup or histogram
  std::string format = "tab";      ///< tab, csv, md, svg or html
};

std::string write_report(const Comparison& comparison, const Selection& selection, const ReportStyle& style);

}  // namespace fusee::bench
