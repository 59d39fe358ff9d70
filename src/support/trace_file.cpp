#include "support/trace_file.h"

#include <algorithm>
#include <atomic>
#include <functional>
#include <nlohmann/json.hpp>
#include <tuple>

#include "support/error.h"
#include "support/files.h"
#include "support/locked_file.h"

namespace fusee::trace {
namespace {

constexpr std::string_view kHead = R"({"displayTimeUnit":"ms","otherData":{"fusee_trace_version":1},"traceEvents":[
{"ph":"M","name":"process_name","pid":0,"args":{"name":"Fusee"}})";
constexpr std::string_view kTail = "\n]}\n";

/// Identifies one state of a file: its device, inode, modification time and size.
using Version = std::tuple<dev_t, ino_t, time_t, int64_t, off_t>;

Version version_of(const struct stat& file) {
  return {file.st_dev, file.st_ino, file.st_mtim.tv_sec, file.st_mtim.tv_nsec, file.st_size};
}

/// A file that the next append replaces instead of extending. The list only grows, and is lock-free because a fork
/// could leave a lock held.
struct Outdated {
  Version version;
  const Outdated* next;
};
std::atomic<const Outdated*> outdated_files = nullptr;

bool is_outdated(const LockedFile& file) {
  const Outdated* entry = outdated_files;
  while (entry && entry->version != version_of(file.status)) entry = entry->next;
  return entry != nullptr;
}

/// Appends `events`, which are JSON objects with a comma before each. Rewrites a file that is outdated or not a trace.
void add(const LockedFile& file, std::string_view events) {
  const Descriptor& descriptor = *file.descriptor;
  const auto holds = [&](off_t place, std::string_view text) {
    std::string found(text.size(), '\0');
    return pread(descriptor.number(), found.data(), found.size(), place) == std::ssize(found) && found == text;
  };
  const off_t tail = file.status.st_size - std::ssize(kTail);
  if (is_outdated(file) || tail <= 0 || !holds(0, kHead) || !holds(tail, kTail)) {
    return write_file(file.path, std::array{kHead, events, kTail});
  }
  const auto replace_tail = [&](std::string_view text) {
    return lseek(descriptor.number(), tail, SEEK_SET) == tail && descriptor.write_all(text);
  };
  if (replace_tail(events) && descriptor.write_all(kTail)) return;
  // The append failed. Restore the old tail, which needs no new disk space.
  const int reason = errno;
  if (ftruncate(descriptor.number(), file.status.st_size) == 0) replace_tail(kTail);
  errno = reason;
  file.check(false);
}

/// Calls `use` with the locked file, and prefixes any Error with the name of the option `trace`.
void with_file(const std::string& path, const std::function<void(const LockedFile&)>& use) {
  try {
    use(LockedFile(path));
  } catch (const Error& error) {
    fail("trace: {}", error.what());
  }
}

std::string json_string(const std::string& text) {
  const auto plain = [](char c) { return c >= ' ' && c <= '~' && c != '"' && c != '\\'; };
  if (std::ranges::all_of(text, plain)) return '"' + text + '"';
  return nlohmann::json(text).dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
}

}  // namespace

void start_file(const std::string& path) {
  with_file(path, [](const LockedFile& file) {
    if (S_ISREG(file.status.st_mode) && file.status.st_size == 0) return add(file, "");
    auto* const entry = new Outdated{version_of(file.status), outdated_files};
    while (!outdated_files.compare_exchange_weak(entry->next, entry)) {
    }
  });
}

void append_to_file(const std::string& path, std::span<const Event> events) {
  std::vector<const Event*> ordered;
  for (const Event& event : events) ordered.push_back(&event);
  std::ranges::sort(ordered, {}, [](const Event* event) { return std::pair(event->start_ns, -event->duration_ns); });
  std::string text;
  const pid_t process = getpid();
  for (const Event* event : ordered) {
    text += ",\n";
    text +=
        fmt::format(R"({{"ph":"X","name":{},"cat":"{}","pid":{},"tid":{},"ts":{}.{:03},"dur":{}.{:03})",
                    json_string(event->name), to_string(event->kind), process, event->thread, event->start_ns / 1000,
                    event->start_ns % 1000, event->duration_ns / 1000, event->duration_ns % 1000);
    text += event->detail.empty() ? "}" : fmt::format(R"(,"args":{{"detail":{}}}}})", json_string(event->detail));
  }
  with_file(path, [&](const LockedFile& file) { add(file, text); });
}

}  // namespace fusee::trace
