#pragma once

#include <ostream>
#include <string>

// The commands that judge a file. Each returns whether it passed.
namespace fusee::cli {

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

}  // namespace fusee::cli
