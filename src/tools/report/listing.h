#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "compiler/report.h"
#include "tools/report/table.h"

// The tables of `fusee kernels` and `fusee fusions`, for the command line and for Python.
namespace fusee::report {

struct Listing {
  std::vector<Table> tables;
  std::string json;
};

struct Request {
  /// Those of one model. There may be none.
  std::vector<std::shared_ptr<Compilation>> graphs;
  /// A regular expression. A row is listed if it is found in one of the row's names.
  std::string filter;
  Executor* executor = &own_executor();
  tune::Observer observer;

  /// What comes before the names of a graph's kernels.
  std::string prefix(size_t graph) const;
};

struct KernelListing : Listing {
  std::vector<Table> overview;  ///< The tables, without those of configs.
  std::vector<KernelRow> rows;  ///< Dearest first.
  cpu::Roofline roofline;
  std::vector<MemoryUse> memory;  ///< For each graph.
};

KernelListing list_kernels(const Request& request, bool all_configs);
Table config_table(const KernelRow& row);

/// Without `measure`, candidates are listed as they stand.
Listing list_fusions(const Request& request, bool measure);

/// Tells whether `pattern` is found in a text. Throws an Error for one that is no regular expression.
std::function<bool(const std::string&)> compile_filter(const std::string& pattern);

}  // namespace fusee::report
