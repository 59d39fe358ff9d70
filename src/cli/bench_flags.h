#pragma once

#include "cli/bench.h"

namespace CLI {  // NOLINT(readability-identifier-naming)
class App;
}

namespace fusee::cli {

/// Adds `bench`, with `run`, `report` and the hidden `worker`.
CLI::App& define_bench(CLI::App& app, BenchRequest& run, BenchReportRequest& report, std::string& job);

}  // namespace fusee::cli
