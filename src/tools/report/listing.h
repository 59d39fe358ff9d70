// Builds the tables of `fusee kernels` and `fusee fusions`, for the command line and for Python.
#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "compiler/report.h"
#include "tools/report/table.h"

namespace fusee::report {

struct Listing {
  std::vector<Table> tables;
  std::string json;
};

struct Request {
  /// The compiled graphs of one model. There may be none.
  std::vector<std::shared_ptr<Compilation>> graphs;
  /// A row is listed only if this regular expression is found in one of its names.
  std::string filter;
  Executor* executor = &own_executor();
  tune::Observer observer;

  /// The prefix of a graph's kernel names, such as "graph_1/". Empty if there is only one graph.
  std::string prefix(size_t graph) const;
};

struct KernelListing : Listing {
  std::vector<Table> overview;  ///< `tables`, without the tables of configs.
  std::vector<KernelRow> rows;  ///< Most expensive first.
  cpu::Roofline roofline;
  std::vector<MemoryUse> memory;  ///< For each graph.
};

KernelListing list_kernels(const Request& request, bool all_configs);
/// All the source ops that the kernel holds.
std::string ops_text(const KernelRow& row);
Table config_table(const KernelRow& row);

/// Without `measure`, fusion candidates are listed with only the timings that they already have.
Listing list_fusions(const Request& request, bool measure);

/// Returns a predicate that searches a text for `pattern`. Throws an Error if that is not a regular expression.
std::function<bool(const std::string&)> compile_filter(const std::string& pattern);

}  // namespace fusee::report
