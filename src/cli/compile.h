#pragma once

#include <ostream>
#include <string>

#include "cli/model.h"

namespace fusee::cli {

/// The arguments of `fusee compile`. Its option `isa` may repeat.
struct CompileRequest : ModelRequest {
  std::string output;
};

void compile_to_file(CompileRequest request, std::ostream& out);

}  // namespace fusee::cli
