#pragma once

#include <ostream>
#include <string>
#include <utility>
#include <vector>

namespace fusee::cli {

/// The arguments of `fusee cache`.
struct CacheRequest {
  std::string action;  ///< "info", "clear", "export" or "import".
  std::string file;
  std::vector<std::pair<std::string, std::string>> options;
};

void manage_cache(const CacheRequest& request, std::ostream& out);

}  // namespace fusee::cli
