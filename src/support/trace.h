// Trace spans, which time the stages of a compile or a run, and the listeners that collect them. On a thread with no
// listener, a span costs a few instructions.
#pragma once

#include <fmt/core.h>

#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace fusee::trace {

enum class Kind : uint8_t {
  kStage,
  kTorch,        ///< A stage of PyTorch's.
  kOp,           ///< The import of one op.
  kKernel,       ///< The code generation, or a run, of one kernel.
  kMeasurement,  ///< The tuning race of one kernel's configs, or of one fusion candidate.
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

/// Receives spans. Its methods are called on the thread of each span, and must not throw.
class Listener {
 public:
  virtual ~Listener() = default;
  virtual void opened(const Event& /*event*/) {}
  virtual void closed(const Event& event) = 0;
};

using Listeners = std::vector<std::shared_ptr<Listener>>;

/// This thread's listeners. Code that hands work to another thread must hand these over too.
const Listeners& listeners();
inline bool active() { return !listeners().empty(); }

/// Adds listeners to this thread until the end of the scope.
class Listening {
 public:
  explicit Listening(const Listeners& wanted);
  ~Listening();
  Listening(const Listening&) = delete;
  Listening& operator=(const Listening&) = delete;

 private:
  Listeners added_;
};

/// Records spans. A span whose only children are pauses is split into the parts between the pauses, since reports would
/// otherwise count its time as gaps.
class Timeline final : public Listener {
 public:
  void closed(const Event& event) override;
  /// Adds a span on this thread that starts just before the earliest recorded span and ends now.
  void enclose(std::string_view name);
  /// The recorded spans in the order in which they closed, without the first `skipped`.
  std::vector<Event> events(size_t skipped = 0) const;

 private:
  mutable std::mutex mutex_;
  std::vector<Event> events_;
};

/// Times a scope, also one left by an exception.
class Span {
 public:
  /// Starts closed; next() opens it.
  Span() = default;
  explicit Span(std::string_view name, Kind kind = Kind::kStage) { next(name, kind); }
  ~Span() { close(); }
  Span(const Span&) = delete;
  Span& operator=(const Span&) = delete;

  /// Closes the current span, if any, and opens the following one in this object.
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
