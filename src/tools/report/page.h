// The HTML page of `fusee report`.
#pragma once

#include <string>
#include <utility>
#include <vector>

#include "support/trace.h"
#include "tools/report/calls.h"

namespace fusee::report {

/// The facts about a model that the caller supplies. The rest of the page is measured.
struct Subject {
  std::string title;
  std::vector<std::string> notes;                              ///< Such as the inputs that were used.
  std::vector<std::pair<std::string, std::string>> fallbacks;  ///< Each op that runs in PyTorch, and why.
  std::vector<trace::Event> spans;
  Logs logs;
  Logs callers;  ///< If there are logs: for each graph, that of the calls which run it, or null.
};

/// Measures as list_fusions and list_kernels do, and returns a self-contained HTML page.
std::string make_page(const Request& request, const Subject& subject, bool all_configs);

}  // namespace fusee::report
