// `fusee bench report`: reads results files, prints a comparison and looks for regressions.
#include <algorithm>

#include "cli/bench.h"
#include "cli/model.h"
#include "support/bytes.h"
#include "tools/report/table.h"

namespace fusee::cli {

bool report_bench(const BenchReportRequest& request, std::ostream& out, std::ostream& err) {
  std::vector<bench::Record> records;
  for (const std::string& path : request.files) {
    const Bytes file = Bytes::of_file(path);
    bench::Results results = bench::parse_results(file.view, path);
    if (results.torn_line)
      err << fmt::format("fusee: warning: {0}:{1}: line {1} is cut short, and is left out\n", path, *results.torn_line);
    if (results.records.empty()) err << fmt::format("fusee: warning: {} has no record\n", path);
    records.insert(records.end(), std::move_iterator(results.records.begin()),
                   std::move_iterator(results.records.end()));
  }
  const bench::Selection& selection = request.selection;
  const bench::Comparison comparison = bench::compare(records, selection);
  constexpr size_t kMostNamed = 10;
  size_t named = 0;
  for (const std::string& each : comparison.left_out) {
    if (named++ < kMostNamed) err << "fusee: left out: " << report::printable(each) << '\n';
  }
  if (named > kMostNamed) err << fmt::format("fusee: left out: {} more\n", named - kMostNamed);
  const auto has_speedups = [](const bench::Run& run) {
    return std::ranges::any_of(run.speedups, [](const auto& speedups) { return speedups && !speedups->empty(); });
  };
  require(std::ranges::any_of(comparison.runs, has_speedups), "of {}, none is a good {} result{} of the baseline{}",
          count_text(records.size(), "record"), selection.test,
          selection.accelerator.empty() ? "" : " on " + selection.accelerator,
          comparison.backends.empty() ? "" : ", " + report::printable(comparison.backends[0]));
  out << bench::write_report(comparison, selection, request.style);

  if (!request.regression_percent) return true;
  const bench::Regressions regressions = bench::find_regressions(records, selection, *request.regression_percent);
  for (const std::string& found : regressions.found) err << "REGRESSION: " << report::printable(found) << '\n';
  if (regressions.compared == 0)
    err << "fusee: warning: no experiment has an earlier result to be compared with, and two or more samples in both\n";
  return regressions.found.empty();
}

}  // namespace fusee::cli
