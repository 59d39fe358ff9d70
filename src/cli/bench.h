// The `fusee bench` subcommands, which compare engines on models (docs/reference/benchmarks.md).
#pragma once

#include <ostream>

#include "tools/bench/report.h"
#include "tools/bench/runner.h"

namespace CLI {  // NOLINT(readability-identifier-naming)
class App;
}

namespace fusee::cli {

/// The arguments of `fusee bench run`.
struct BenchRequest {
  std::vector<std::string> arguments;  ///< The whole command line, starting with the program's name.
  std::vector<std::string> models;
  bench::Axes axes;
  bench::Method method;
  std::string folder = "output";
  std::string basename = "results.jsonl";
  std::optional<double> timestamp;
  std::optional<int> total_partitions;
  std::optional<int> partition_id;
  std::optional<std::string> launcher;
  std::optional<int> jobs;
  bool dry_run = false;
  bool no_resume = false;
};

/// Returns whether every experiment has a good record.
bool run_bench(BenchRequest request, std::ostream& out);

/// The arguments of `fusee bench report`.
struct BenchReportRequest {
  std::vector<std::string> files;
  bench::Selection selection;
  bench::ReportStyle style;
  std::optional<double> regression_percent;
};

/// Prints the report. Returns false if --fail-on-regression finds a regression.
bool report_bench(const BenchReportRequest& request, std::ostream& out, std::ostream& err);

/// Runs `fusee bench worker`, the process that times one experiment on a model file. `job` is JSON.
void serve_bench(const std::string& job);

/// Adds the `bench` subcommand to `app`, with `run`, `report` and the hidden `worker`.
CLI::App& define_bench(CLI::App& app, BenchRequest& run, BenchReportRequest& report, std::string& job);

}  // namespace fusee::cli
