// Reads the spans of a Chrome trace or a TORCH_TRACE log.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace fusee::trace {

/// One span of a trace. Times are in microseconds.
struct Interval {
  std::string name;
  std::string thread;  ///< The process id and the thread id, as "pid/tid".
  double start = 0;
  double end = 0;
};

struct Recording {
  std::vector<Interval> spans;  ///< In the order in which they were opened, or written.
  bool cut_short = false;
  int unclosed = 0;  ///< Spans that began and never ended. They last until the trace does.
};

/// Reads Chrome trace events or a TORCH_TRACE log, either of which may be gzipped or cut short.
/// Throws an Error for anything else.
Recording read_trace(std::string_view bytes);

}  // namespace fusee::trace
