#include "support/trace_file.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "support/error.h"

namespace fusee::trace {
namespace {

constexpr std::string_view kHead = R"({"displayTimeUnit":"ms","otherData":{"fusee_trace_version":1},"traceEvents":[
{"ph":"M","name":"process_name","pid":0,"args":{"name":"Fusee"}})";
constexpr std::string_view kTail = "\n]}\n";

class LockedFile {
 public:
  explicit LockedFile(const std::string& path)
      : path_(path), file_(open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0666)) {
    check(file_ >= 0);
    flock(file_, LOCK_EX);  // Where locks do not work, a lone process is still served.
  }
  ~LockedFile() {
    flock(file_, LOCK_UN);
    close(file_);
  }
  LockedFile(const LockedFile&) = delete;
  LockedFile& operator=(const LockedFile&) = delete;

  /// Where its tail begins, or 0 if it is no trace of ours.
  off_t end_of_events() const {
    const off_t place = lseek(file_, 0, SEEK_END) - std::ssize(kTail);
    return place > 0 && holds(0, kHead) && holds(place, kTail) ? place : 0;
  }

  void replace_from(off_t place, std::string_view text) const {
    struct stat status{};
    check(fstat(file_, &status) == 0);
    if (S_ISREG(status.st_mode)) check(ftruncate(file_, place) == 0);
    while (!text.empty()) {
      const ssize_t written = pwrite(file_, text.data(), text.size(), place);
      check(written > 0);
      text.remove_prefix(written);
      place += written;
    }
  }

 private:
  void check(bool succeeded) const {
    if (!succeeded) fail("trace: cannot write {}: {}", path_, std::generic_category().message(errno));
  }

  bool holds(off_t place, std::string_view text) const {
    std::string found(text.size(), '\0');
    return pread(file_, found.data(), found.size(), place) == std::ssize(found) && found == text;
  }

  std::string path_;
  int file_;
};

std::string json_string(const std::string& text) {
  const auto plain = [](char c) { return c >= ' ' && c <= '~' && c != '"' && c != '\\'; };
  if (std::ranges::all_of(text, plain)) return '"' + text + '"';
  return nlohmann::json(text).dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
}

}  // namespace

void start_file(const std::string& path) { LockedFile(path).replace_from(0, fmt::format("{}{}", kHead, kTail)); }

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
  const LockedFile file(path);
  const off_t place = file.end_of_events();
  file.replace_from(place, fmt::format("{}{}{}", place == 0 ? kHead : "", text, kTail));
}

}  // namespace fusee::trace
