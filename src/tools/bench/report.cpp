#include "tools/bench/report.h"

#include <fmt/chrono.h>

#include <algorithm>
#include <cmath>
#include <functional>

#include "tools/bench/chart.h"
#include "tools/report/page_style.h"
#include "tools/report/table.h"

namespace fusee::bench {
namespace {

using Row = std::vector<std::string>;
using Ranking = std::vector<std::pair<std::string, Estimate>>;

std::string title_of(const std::string& backend) {
  static const std::map<std::string, std::string> kTitles{{"eager", "Eager"},
                                                          {"inductor", "Inductor"},
                                                          {"openxla+dynamo", "XLA+Dynamo"},
                                                          {"openxla_eval+dynamo", "XLA_Eval+Dynamo"},
                                                          {"openxla+lazytensor", "XLA+LazyTensor"}};
  return kTitles.contains(backend) ? kTitles.at(backend) : backend;
}

/// Formats a UTC time as Python prints a datetime.
std::string date_text(double timestamp) {
  const int64_t microseconds = std::llround(timestamp * 1e6);
  const std::string whole =
      fmt::format("{:%Y-%m-%d %H:%M:%S}", fmt::gmtime(static_cast<std::time_t>(microseconds / 1'000'000)));
  return microseconds % 1'000'000 == 0 ? whole : fmt::format("{}.{:06}", whole, microseconds % 1'000'000);
}

std::vector<Estimate> values_of(const Speedups& speedups) {
  std::vector<Estimate> values;
  for (const auto& [model, speedup] : speedups) values.push_back(speedup);
  return values;
}

double percentile(const Speedups& speedups, double share) {
  std::vector<Estimate> values = values_of(speedups);
  std::ranges::sort(values, {}, &Estimate::value);
  const double place = share * static_cast<double>(values.size() - 1);
  return std::lerp(values[static_cast<size_t>(place)].value, values[static_cast<size_t>(std::ceil(place))].value,
                   place - std::floor(place));
}

/// The slowest first.
Ranking ranked(const Speedups& speedups) {
  Ranking ranking(speedups.begin(), speedups.end());
  std::ranges::stable_sort(ranking, {}, [](const auto& entry) { return entry.second.value; });
  return ranking;
}

class Reporter {
 public:
  Reporter(const Comparison& comparison, const Selection& selection, const ReportStyle& style)
      : comparison_(comparison), exact_(style.format == "csv" || style.format == "tab") {
    baseline_ =
        fmt::format("{} {}", selection.latest_baseline ? "Latest" : "Oldest", title_of(comparison.backends.at(0)));
    const std::string& test = selection.test;
    chart.title = fmt::format("Speed-up over {}: {}{}", baseline_,
                              test == "eval"    ? "inference"
                              : test == "train" ? "training"
                                                : test,
                              selection.compile_time ? ", compile time" : "");
    if (style.report == "speedup") means_over_time();
    if (style.report == "histogram") percentiles_over_time();
    if (style.report.starts_with("latest")) group_latest();
    if (style.report == "latest") rank_latest();
  }

  report::Table table;
  Chart chart;

 private:
  /// The csv and tab formats have up to eight decimals, as Python would print them. The others have three.
  std::string number(double value) const {
    if (!exact_) return fmt::format("{:.3f}", value);
    std::string text = fmt::format("{:.8f}", value);
    return text.erase(std::max(text.find_last_not_of('0'), text.find('.') + 1) + 1);
  }

  void add_columns(const std::string& backend) {
    table.columns.push_back({fmt::format("Speedup({}/{})", title_of(backend), baseline_), true});
    table.columns.push_back({"StdDev", true});
  }

  void add_cells(Row& row, const std::optional<Estimate>& estimate) const {
    row.push_back(estimate ? number(estimate->value) : "");
    row.push_back(estimate ? number(estimate->error) : "");
  }

  const Speedups& latest(size_t backend) const {
    static const Speedups kNone;
    for (auto run = comparison_.runs.rbegin(); run != comparison_.runs.rend(); ++run) {
      if (run->speedups[backend]) return *run->speedups[backend];
    }
    return kNone;
  }

  /// Makes the table from the chart, whose series are the back ends.
  void tabulate(const std::string& heading) {
    table.columns = {{heading}};
    for (const std::string& backend : comparison_.backends) add_columns(backend);
    for (size_t i = 0; i < chart.labels.size(); ++i) {
      Row& row = table.rows.emplace_back(Row{chart.labels[i]});
      for (const Chart::Series& series : chart.series) add_cells(row, series.points[i]);
    }
  }

  void add_over_time(std::string name, size_t backend, const std::function<Estimate(const Speedups&)>& summary) {
    Chart::Series& series = chart.series.emplace_back(Chart::Series{std::move(name)});
    for (const Run& run : comparison_.runs) {
      const std::optional<Speedups>& speedups = run.speedups[backend];
      series.points.push_back(speedups && !speedups->empty() ? std::optional(summary(*speedups)) : std::nullopt);
      if (chart.series.size() > 1) continue;
      chart.labels.push_back(date_text(run.timestamp));
      chart.times.push_back(run.timestamp);
    }
  }

  void means_over_time() {
    for (size_t i = 0; i < comparison_.backends.size(); ++i)
      add_over_time(title_of(comparison_.backends[i]), i,
                    [](const Speedups& all) { return geometric_mean(values_of(all)); });
    tabulate("Datetime(UTC)");
  }

  void percentiles_over_time() {
    table.columns = {{"Datetime(UTC)"}};
    for (size_t i = 0; i < comparison_.backends.size(); ++i) {
      for (const int percent : {95, 50, 5}) {
        table.columns.push_back({fmt::format("{} p{}", title_of(comparison_.backends[i]), percent), true});
        add_over_time(table.columns.back().title, i,
                      [&](const Speedups& all) { return Estimate{percentile(all, percent / 100.0)}; });
      }
    }
    for (size_t i = 0; i < chart.labels.size(); ++i) {
      Row& row = table.rows.emplace_back(Row{chart.labels[i]});
      for (const Chart::Series& series : chart.series)
        row.push_back(series.points[i] ? number(series.points[i]->value) : "");
    }
  }

  void group_latest() {
    Speedups order;  // Each model has the speed-up of the first back end that has it.
    for (size_t i = 0; i < comparison_.backends.size(); ++i) order.insert(latest(i).begin(), latest(i).end());
    for (const auto& [model, speedup] : ranked(order)) chart.labels.push_back(model);
    for (size_t i = 0; i < comparison_.backends.size(); ++i) {
      const Speedups& speedups = latest(i);
      Chart::Series& series = chart.series.emplace_back(Chart::Series{title_of(comparison_.backends[i])});
      for (const std::string& model : chart.labels)
        series.points.push_back(speedups.contains(model) ? std::optional(speedups.at(model)) : std::nullopt);
      series.points.push_back(speedups.empty() ? std::nullopt : std::optional(geometric_mean(values_of(speedups))));
    }
    chart.labels.emplace_back("GEOMEAN");
    tabulate("ModelName");
  }

  void rank_latest() {
    table = {.columns = {{"Workload", true}}};
    std::vector<Ranking> rankings;
    for (const std::string& backend : comparison_.backends) {
      rankings.push_back(ranked(latest(rankings.size())));
      add_columns(backend);
      table.columns.push_back({fmt::format("ModelName({})", title_of(backend))});
    }
    const size_t rows = std::ranges::max_element(rankings, {}, &Ranking::size)->size();
    for (size_t i = 0; i < rows; ++i) {
      Row& row = table.rows.emplace_back(Row{std::to_string(i)});
      for (const Ranking& ranking : rankings) {
        add_cells(row, i < ranking.size() ? std::optional(ranking[i].second) : std::nullopt);
        row.push_back(i < ranking.size() ? ranking[i].first : "");
      }
    }
  }

  const Comparison& comparison_;
  bool exact_;
  std::string baseline_;
};

}  // namespace

std::string write_report(const Comparison& comparison, const Selection& selection, const ReportStyle& style) {
  const Reporter reporter(comparison, selection, style);
  if (style.format == "csv") return "# " + report::to_csv(reporter.table);
  if (style.format == "md") return report::to_markdown(reporter.table);
  if (style.format == "svg") return to_svg(reporter.chart);
  if (style.format == "tab") return report::to_text({reporter.table});
  return fmt::format(
      "<!DOCTYPE html>\n<html lang=\"en\">\n<head><meta charset=\"utf-8\"><title>{0}</title><style>{1}</style></head>\n"
      "<body>\n<h1>{0}</h1>\n{2}{3}</body>\n</html>\n",
      report::html_text(reporter.chart.title), report::kPageStyle, report::to_html({reporter.table}),
      to_svg(reporter.chart));
}

}  // namespace fusee::bench
