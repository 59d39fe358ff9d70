#include "tools/bench/results_file.h"

#include <fcntl.h>
#include <unistd.h>

#include "support/error.h"
#include "support/files.h"
#include "support/locked_file.h"

namespace fusee::bench {
namespace {

namespace fs = std::filesystem;

void write_through(const LockedFile& file, std::string_view bytes) {
  file.check(file.descriptor->write_all(bytes) && (fsync(file.descriptor->number()) == 0 || errno == EINVAL));
}

/// Afterwards the file is empty, or ends with a whole line.
void repair_last_line(const LockedFile& file) {
  char last = '\n';
  const int number = file.descriptor->number();
  if (file.status.st_size <= 0 || pread(number, &last, 1, file.status.st_size - 1) != 1 || last == '\n') return;
  const std::string text = read_file(file.path);
  if (!parse_results(text, file.path).torn_line) return write_through(file, "\n");
  file.check(ftruncate(number, static_cast<off_t>(text.find_last_of("\r\n") + 1)) == 0);
}

/// A free name such as results.jsonl.1, which the pattern *.jsonl does not match.
fs::path unused_name(const fs::path& path) {
  for (int number = 1;; ++number) {
    fs::path other = fmt::format("{}.{}", path.string(), number);
    if (!fs::exists(fs::symlink_status(other))) return other;
  }
}

}  // namespace

std::vector<Record> resume(const fs::path& path) {
  const LockedFile file(path, O_APPEND);
  repair_last_line(file);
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
  const LockedFile file(path, O_APPEND);
  repair_last_line(file);
  write_through(file, line + "\n");
}

}  // namespace fusee::bench
