#include "support/trace.h"

#include <unistd.h>

#include <atomic>
#include <chrono>
#include <mutex>
#include <utility>

namespace fusee::trace {
namespace {

std::atomic<bool> recording = false;
std::mutex events_mutex;
std::vector<Event> events;

int64_t now_ns() { return std::chrono::nanoseconds(std::chrono::system_clock::now().time_since_epoch()).count(); }

}  // namespace

void start() {
  const std::lock_guard lock(events_mutex);
  events.clear();
  recording = true;
}

std::vector<Event> stop() {
  const std::lock_guard lock(events_mutex);
  recording = false;
  return std::exchange(events, {});
}

Span::Span(std::string_view name, std::string_view detail) {
  if (recording.load(std::memory_order_relaxed)) {
    event_ = {.name = std::string(name), .detail = std::string(detail), .start_ns = now_ns(), .thread = gettid()};
  }
}

Span::~Span() {
  if (event_.start_ns == 0) return;
  event_.duration_ns = now_ns() - event_.start_ns;
  const std::lock_guard lock(events_mutex);
  if (recording) events.push_back(std::move(event_));
}

}  // namespace fusee::trace
