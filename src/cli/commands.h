#pragma once

#include <optional>
#include <ostream>
#include <string>
#include <utility>
#include <vector>

#include "cli/model.h"

namespace fusee::cli {

/// The arguments of `fusee run`.
struct RunRequest : ModelRequest {
  std::optional<std::string> output;
};

/// Compiles the model, tunes it, runs it, times it and describes all that on `out`.
void run(const RunRequest& request, std::ostream& out, std::ostream& err);

/// The arguments of `fusee compile`. Its option `isa` may repeat.
struct CompileRequest : ModelRequest {
  std::string output;
};

void compile_to_file(CompileRequest request, std::ostream& out);

/// The arguments of `fusee kernels`, `fusee fusions` and `fusee report`.
struct InspectRequest : ModelRequest {
  std::string program;  ///< How `fusee` itself was named.
  std::string command;
  std::string filter;
  std::string page;  ///< The file that `fusee report` writes.
  bool all_configs = false;
  bool json = false;
};

/// For a model that is `file.py:function`, this process becomes a Python one.
void inspect(const InspectRequest& request, std::ostream& out, std::ostream& err);

/// The arguments of `fusee cache`.
struct CacheRequest {
  std::string action;  ///< "info", "clear", "export" or "import".
  std::string file;
  std::vector<std::pair<std::string, std::string>> options;
};

void manage_cache(const CacheRequest& request, std::ostream& out);

/// The arguments of `fusee trace gaps`.
struct GapsRequest {
  std::string file;
  double max_percent = 100;
};

bool check_gaps(const GapsRequest& request, std::ostream& out, std::ostream& err);

/// The arguments of `fusee gate check`. Those that are empty were not given.
struct GateRequest {
  std::string expected;
  std::string results;
  std::string new_expected;
  std::string base;
  std::string markdown;
  bool update = false;
};

bool check_gate(const GateRequest& request, std::ostream& out);

/// The arguments of `fusee gate run`. Its `model` is unused.
struct GateRunRequest : ModelRequest {
  std::string program;                  ///< How `fusee` itself was named.
  std::vector<std::string> benchmarks;  ///< Each is one of the suite's, or NAME=MODEL.
  std::string output;
  std::string counter;  ///< Empty for the best that there is.
  std::string backend = "fusee";
};

/// Counts each benchmark in a process of its own. If one fails, it throws, after writing the results of the others.
void run_gate(const GateRunRequest& request, std::ostream& out, std::ostream& err);

/// What such a process is given, if its model is a file.
struct CountRequest : ModelRequest {
  std::string counter;
  std::string folder;
  bool quiet = false;
};

/// Compiles the model, and leaves the count of each phase in the folder.
void count_compile(const CountRequest& request, std::ostream& out);

/// The arguments of `fusee gate suite`.
struct SuiteRequest {
  std::string folder;
  int scale = 1;
};

void write_suite(const SuiteRequest& request, std::ostream& out);

}  // namespace fusee::cli
