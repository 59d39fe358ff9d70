#include "support/trace.h"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <ranges>

#include "support/fork.h"
#include "support/thread_id.h"

namespace fusee::trace {
namespace {

thread_local Listeners current;

int64_t now_ns() { return std::chrono::nanoseconds(std::chrono::steady_clock::now().time_since_epoch()).count(); }

}  // namespace

std::string_view to_string(Kind kind) {
  static constexpr auto kNames =
      std::to_array<std::string_view>({"fusee", "torch", "op", "kernel", "measurement", "pause"});
  return kNames[static_cast<size_t>(kind)];
}

int64_t this_thread() {
  thread_local const int64_t kId = thread_id();
  return kId;
}

const Listeners& listeners() { return current; }

Listening::Listening(const Listeners& wanted) {
  for (const std::shared_ptr<Listener>& listener : wanted) {
    if (std::ranges::find(current, listener) == current.end()) added_.push_back(listener);
  }
  current.insert(current.end(), added_.begin(), added_.end());
}

Listening::~Listening() {
  for (const std::shared_ptr<Listener>& listener : added_) std::erase(current, listener);
}

void Timeline::closed(const Event& event) {
  const BriefLock lock(mutex_);
  std::vector<Event> parts{event};
  for (const Event& inner : std::views::reverse(events_)) {
    if (inner.thread != event.thread) continue;
    if (inner.start_ns < event.start_ns) break;
    if (inner.kind != Kind::kPause) return events_.push_back(event);
    // A margin on each side, in nanoseconds, keeps the parts clear of the pause, however a viewer rounds.
    constexpr int64_t kRoom = 10;
    Event before = parts.back();
    before.duration_ns = inner.start_ns - kRoom - before.start_ns;
    parts.back().duration_ns -= inner.end_ns() + kRoom - before.start_ns;
    parts.back().start_ns = inner.end_ns() + kRoom;
    parts.push_back(std::move(before));
  }
  for (Event& part : std::views::reverse(parts)) {
    if (part.duration_ns >= 0) events_.push_back(std::move(part));
  }
}

void Timeline::enclose(std::string_view name) {
  const BriefLock lock(mutex_);
  if (events_.empty()) return;
  const int64_t start = std::ranges::min_element(events_, {}, &Event::start_ns)->start_ns - 1;
  events_.push_back(
      {.name = std::string(name), .start_ns = start, .duration_ns = now_ns() - start, .thread = this_thread()});
}

std::vector<Event> Timeline::events(size_t skipped) const {
  const BriefLock lock(mutex_);
  return {events_.begin() + std::min(skipped, events_.size()), events_.end()};
}

void Span::next(std::string_view name, Kind kind) {
  if (current.empty()) return event_.reset();
  Event following{.name = std::string(name), .kind = kind, .thread = this_thread()};
  // Separate clock readings keep the two spans from overlapping, however a viewer rounds.
  const int64_t end = event_ ? now_ns() : 0;
  following.start_ns = now_ns();
  if (event_) {
    event_->duration_ns = end - event_->start_ns;
    for (const std::shared_ptr<Listener>& listener : current) listener->closed(*event_);
  }
  event_ = std::move(following);
  for (const std::shared_ptr<Listener>& listener : current) listener->opened(*event_);
}

void Span::close() {
  if (!event_) return;
  event_->duration_ns = now_ns() - event_->start_ns;
  for (const std::shared_ptr<Listener>& listener : current) listener->closed(*event_);
  event_.reset();
}

}  // namespace fusee::trace
