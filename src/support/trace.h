#pragma once

#include <fmt/core.h>

#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

// Spans time the work of a compile. They cost a few instructions on a thread that nothing listens to.
namespace fusee::trace {

enum class Kind : uint8_t {
  kStage,
  kTorch,        ///< A stage of PyTorch's.
  kOp,           ///< The import of one op.
  kKernel,       ///< The code generation, or a run, of one kernel.
  kMeasurement,  ///< The race of one kernel's configs, or of one pair.
  kPause,        ///< Work that interrupts a span and is no part of it, such as a garbage collection.
};

std::string_view to_string(Kind kind);

struct Event {
  std::string name;
  std::string detail;
  Kind kind = Kind::kStage;
  int64_t start_ns = 0;  ///< By the monotonic clock, which all the processes of a machine share.
  int64_t duration_ns = 0;
  int64_t thread = 0;

  int64_t end_ns() const { return start_ns + duration_ns; }
};

int64_t this_thread();

/// Is called on the thread of each span, and must not throw.
class Listener {
 public:
  virtual ~Listener() = default;
  virtual void opened(const Event& /*event*/) {}
  virtual void closed(const Event& event) = 0;
};

using Listeners = std::vector<std::shared_ptr<Listener>>;

/// Those of this thread. Whoever hands work to another thread hands these over too.
const Listeners& listeners();
inline bool active() { return !listeners().empty(); }

/// While it lives, these listeners hear this thread's spans.
class Listening {
 public:
  explicit Listening(const Listeners& wanted);
  ~Listening();
  Listening(const Listening&) = delete;
  Listening& operator=(const Listening&) = delete;

 private:
  Listeners added_;
};

/// Keeps the spans that it hears. One with nothing but pauses inside is kept as the parts between them, which would
/// otherwise count as gaps.
class Timeline final : public Listener {
 public:
  void closed(const Event& event) override;
  /// Adds a span on this thread, from before the earliest until now.
  void enclose(std::string_view name);
  /// In the order in which they closed, less the first `skipped`.
  std::vector<Event> events(size_t skipped = 0) const;

 private:
  mutable std::mutex mutex_;
  std::vector<Event> events_;
};

/// Times a scope, also one left by an exception.
class Span {
 public:
  /// Closed, until next().
  Span() = default;
  explicit Span(std::string_view name, Kind kind = Kind::kStage) { next(name, kind); }
  ~Span() { close(); }
  Span(const Span&) = delete;
  Span& operator=(const Span&) = delete;

  /// Closes this span, and goes on as the one that follows it.
  void next(std::string_view name, Kind kind = Kind::kStage);
  void close();

  /// Says what the span works on, and how much.
  template <class... Args>
  void describe(fmt::format_string<Args...> format, Args&&... args) {
    if (event_) event_->detail = fmt::format(format, std::forward<Args>(args)...);
  }

 private:
  std::optional<Event> event_;
};

}  // namespace fusee::trace
