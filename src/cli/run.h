#pragma once

#include <optional>
#include <ostream>
#include <string>
#include <utility>
#include <vector>

namespace fusee::cli {

/// The arguments of `fusee run`, as they were typed.
struct RunRequest {
  std::string model;
  std::optional<std::string> output;
  std::vector<std::string> inputs;
  std::vector<std::string> shapes;
  std::vector<std::pair<std::string, std::string>> options;
};

/// Compiles the model, runs it, times it and describes all that on `out`.
void run(const RunRequest& request, std::ostream& out);

}  // namespace fusee::cli
