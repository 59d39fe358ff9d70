#include "support/trace_file.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>

#include <algorithm>
#include <atomic>
#include <nlohmann/json.hpp>
#include <tuple>

#include "support/descriptor.h"
#include "support/error.h"
#include "support/files.h"

namespace fusee::trace {
namespace {

constexpr std::string_view kHead = R"({"displayTimeUnit":"ms","otherData":{"fusee_trace_version":1},"traceEvents":[
{"ph":"M","name":"process_name","pid":0,"args":{"name":"Fusee"}})";
constexpr std::string_view kTail = "\n]}\n";

/// A file as it is at one time.
using Version = std::tuple<dev_t, ino_t, time_t, int64_t, off_t>;

Version version_of(const struct stat& file) {
  return {file.st_dev, file.st_ino, file.st_mtim.tv_sec, file.st_mtim.tv_nsec, file.st_size};
}

/// The files that the next append replaces. The list has no lock, which a fork could leave held, and only grows.
struct Outdated {
  Version version;
  const Outdated* next;
};
std::atomic<const Outdated*> outdated_files = nullptr;

class LockedFile {
 public:
  explicit LockedFile(const std::string& path)
      : path_(path), file_(open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0666)) {
    check(file_.is_open());
    flock(file_.number(), LOCK_EX);  // Where locks do not work, a lone process is still served.
    fstat(file_.number(), &status_);
  }
  ~LockedFile() { flock(file_.number(), LOCK_UN); }
  LockedFile(const LockedFile&) = delete;
  LockedFile& operator=(const LockedFile&) = delete;

  /// By whoever held the lock before.
  bool was_replaced() const {
    struct stat named{};
    return stat(path_.c_str(), &named) == 0 && named.st_ino != status_.st_ino;
  }

  bool is_empty_file() const { return S_ISREG(status_.st_mode) && status_.st_size == 0; }

  void mark_outdated() const {
    auto* const entry = new Outdated{version_of(status_), outdated_files};
    while (!outdated_files.compare_exchange_weak(entry->next, entry)) {
    }
  }

  /// `events` is JSON, with a comma before each.
  void add(std::string_view events) const {
    const off_t place = status_.st_size - std::ssize(kTail);
    if (is_outdated() || place <= 0 || !holds(0, kHead) || !holds(place, kTail)) return replace(events);
    if (write_at(place, events) && file_.write_all(kTail)) return;
    // The old tail needs no new space.
    const int reason = errno;
    if (ftruncate(file_.number(), status_.st_size) == 0) write_at(place, kTail);
    errno = reason;
    check(false);
  }

 private:
  void check(bool succeeded) const {
    if (!succeeded) fail("trace: cannot write {}: {}", path_, std::generic_category().message(errno));
  }

  bool is_outdated() const {
    const Outdated* entry = outdated_files;
    while (entry && entry->version != version_of(status_)) entry = entry->next;
    return entry != nullptr;
  }

  void replace(std::string_view events) const {
    try {
      write_file(path_, std::array{kHead, events, kTail});
    } catch (const Error& error) {
      fail("trace: {}", error.what());
    }
  }

  bool write_at(off_t place, std::string_view text) const {
    return lseek(file_.number(), place, SEEK_SET) == place && file_.write_all(text);
  }

  bool holds(off_t place, std::string_view text) const {
    std::string found(text.size(), '\0');
    return pread(file_.number(), found.data(), found.size(), place) == std::ssize(found) && found == text;
  }

  std::string path_;
  Descriptor file_;
  struct stat status_{};
};

std::string json_string(const std::string& text) {
  const auto plain = [](char c) { return c >= ' ' && c <= '~' && c != '"' && c != '\\'; };
  if (std::ranges::all_of(text, plain)) return '"' + text + '"';
  return nlohmann::json(text).dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
}

}  // namespace

void start_file(const std::string& path) {
  const LockedFile file(path);
  if (file.is_empty_file()) return file.add("");
  file.mark_outdated();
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
  for (;;) {
    const LockedFile file(path);
    if (!file.was_replaced()) return file.add(text);
  }
}

}  // namespace fusee::trace
