#pragma once

#include <ostream>

#include "cli/model.h"

namespace fusee::cli {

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

}  // namespace fusee::cli
