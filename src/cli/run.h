#pragma once

#include <optional>
#include <ostream>
#include <string>

#include "cli/model.h"

namespace fusee::cli {

/// The arguments of `fusee run`.
struct RunRequest : ModelRequest {
  std::optional<std::string> output;
};

/// Compiles the model, tunes it, runs it, times it and describes all that on `out`.
void run(const RunRequest& request, std::ostream& out, std::ostream& err);

}  // namespace fusee::cli
