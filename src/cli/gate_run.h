#pragma once

#include <ostream>
#include <string>
#include <vector>

#include "cli/model.h"

namespace fusee::cli {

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
