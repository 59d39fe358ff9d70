// The subcommands of `fusee`, each as a struct of its arguments and a function that runs it. `fusee bench` has its own
// header, bench.h, and command_line.cpp parses the arguments.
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
  std::string program;  ///< The program's name as it was invoked (argv[0]).
  std::string command;
  std::string filter;
  std::string page;  ///< The file that `fusee report` writes.
  bool all_configs = false;
  bool json = false;
};

/// For a `file.py:function` model, this replaces the process with Python and does not return.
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

/// Returns whether the gaps take at most `max_percent` of the time.
bool check_gaps(const GapsRequest& request, std::ostream& out, std::ostream& err);

/// The arguments of `fusee gate check`. An empty string means that the argument was not given.
struct GateRequest {
  std::string expected;
  std::string results;
  std::string new_expected;
  std::string base;
  std::string markdown;
  bool update = false;
};

/// Returns whether the gate passes.
bool check_gate(const GateRequest& request, std::ostream& out);

/// The arguments of `fusee gate run`. Its `model` is unused.
struct GateRunRequest : ModelRequest {
  std::string program;                  ///< The program's name as it was invoked (argv[0]).
  std::vector<std::string> benchmarks;  ///< Each is a built-in benchmark's name, or NAME=MODEL.
  std::string output;
  std::string counter;  ///< Empty to use perf where it works, and otherwise callgrind.
  std::string backend = "fusee";
};

/// Counts each benchmark in a process of its own. If one fails, it throws, after writing the results of the others.
void run_gate(const GateRunRequest& request, std::ostream& out, std::ostream& err);

/// The arguments of the hidden `fusee gate count`, the process that run_gate starts for a model file.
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
