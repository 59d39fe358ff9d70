#include "cli/first_call.h"

#include "runtime/perf_map.h"
#include "support/files.h"
#include "support/trace_file.h"

namespace fusee::cli {

std::vector<trace::Event> trace_first_call(const ModelRequest& request, const std::function<void()>& work) {
  const std::string path = parse_options(request.options).trace;
  if (!path.empty()) {
    require_writable(path, files_of(request));
    trace::start_file(path);
    enable_perf_map();
  }
  const auto timeline = std::make_shared<trace::Timeline>();
  std::exception_ptr failure;
  try {
    const trace::Listening listening({timeline});
    const trace::Span span("first call");
    work();
  } catch (...) {
    failure = std::current_exception();
  }
  std::vector<trace::Event> events = timeline->events();
  if (!path.empty()) trace::append_to_file(path, events);
  if (failure) std::rethrow_exception(failure);
  return events;
}

}  // namespace fusee::cli
