#include "tools/bench/results_file.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "support/error.h"
#include "support/files.h"

namespace fusee::bench {
namespace {

namespace fs = std::filesystem;

class LockedFile {
 public:
  /// Makes the file if need be.
  explicit LockedFile(fs::path path) : path_(std::move(path)) {
    // Whoever held the lock may have put another file in its place.
    for (struct stat opened{}, named{};; close(descriptor_)) {
      descriptor_ = open(path_.c_str(), O_RDWR | O_CREAT | O_APPEND | O_CLOEXEC, 0666);
      check(descriptor_ >= 0);
      flock(descriptor_, LOCK_EX);  // Some network file systems have no locks.
      if (fstat(descriptor_, &opened) != 0 || (stat(path_.c_str(), &named) == 0 && named.st_ino == opened.st_ino))
        break;
    }
  }
  ~LockedFile() { close(descriptor_); }
  LockedFile(const LockedFile&) = delete;
  LockedFile& operator=(const LockedFile&) = delete;

  void write(std::string_view bytes) const {
    while (!bytes.empty()) {
      const ssize_t count = ::write(descriptor_, bytes.data(), bytes.size());
      check(count > 0);
      bytes.remove_prefix(count);
    }
    check(fsync(descriptor_) == 0 || errno == EINVAL);
  }

  /// Afterwards the file is empty, or ends with a whole line.
  void mend() const {
    char last = '\n';
    const off_t size = lseek(descriptor_, 0, SEEK_END);
    if (size <= 0 || pread(descriptor_, &last, 1, size - 1) != 1 || last == '\n') return;
    const std::string text = read_file(path_);
    if (!parse_results(text, path_).torn_line) return write("\n");
    check(ftruncate(descriptor_, static_cast<off_t>(text.find_last_of("\r\n") + 1)) == 0);
  }

 private:
  void check(bool done) const {
    require(done, "cannot write {}: {}", path_.string(), std::generic_category().message(errno));
  }

  fs::path path_;
  int descriptor_ = -1;
};

/// Such as results.jsonl.1, which a pattern for results does not match.
fs::path unused_name(const fs::path& path) {
  for (int number = 1;; ++number) {
    fs::path other = fmt::format("{}.{}", path.string(), number);
    if (!fs::exists(fs::symlink_status(other))) return other;
  }
}

}  // namespace

std::vector<Record> resume(const fs::path& path) {
  const LockedFile file(path);
  file.mend();
  return parse_results(read_file(path), path).records;
}

std::optional<fs::path> set_aside(const fs::path& path, const std::function<bool(const Key&)>& chosen) {
  const LockedFile file(path);
  const std::string text = read_file(path);
  const Results results = parse_results(text, path);
  std::string moved;
  std::string kept;
  for (size_t i = 0; i < results.lines.size(); ++i)
    (chosen(results.records[i].key) ? moved : kept).append(results.lines[i]).push_back('\n');
  if (moved.empty()) return std::nullopt;
  fs::path other = unused_name(path);
  write_file(other, moved);
  write_file(path, kept);
  return other;
}

std::optional<fs::path> set_aside(const fs::path& path) {
  const LockedFile file(path);
  if (fs::file_size(path) == 0) return std::nullopt;
  fs::path other = unused_name(path);
  std::error_code error;
  fs::rename(path, other, error);
  require(!error, "cannot rename {}: {}", path.string(), error.message());
  return other;
}

void append(const fs::path& path, const std::string& line) {
  const LockedFile file(path);
  file.mend();
  file.write(line + "\n");
}

}  // namespace fusee::bench
