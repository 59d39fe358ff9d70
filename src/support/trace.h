#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace fusee::trace {

struct Event {
  std::string name;
  std::string detail;
  int64_t start_ns = 0;  ///< Wall-clock time, which PyTorch's own spans use too.
  int64_t duration_ns = 0;
  int64_t thread = 0;
};

/// Starts recording the spans of every thread.
void start();

/// Stops recording, and returns the spans that closed since start().
std::vector<Event> stop();

/// Times a scope, also one left by an exception. Costs one atomic load while nothing records.
class Span {
 public:
  explicit Span(std::string_view name, std::string_view detail = {});
  ~Span();
  Span(const Span&) = delete;
  Span& operator=(const Span&) = delete;

 private:
  Event event_;
};

}  // namespace fusee::trace
