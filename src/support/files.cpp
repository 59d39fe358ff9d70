#include "support/files.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/stat.h>
#include <sys/vfs.h>

#include <array>
#include <atomic>
#include <cstdio>
#include <memory>
#include <system_error>

#include "support/descriptor.h"
#include "support/error.h"

namespace fusee {
namespace {

namespace fs = std::filesystem;

using File = std::unique_ptr<std::FILE, int (*)(std::FILE*)>;

void check(bool succeeded, std::string_view action, const fs::path& path) {
  if (!succeeded) fail("cannot {} {}: {}", action, path.string(), std::generic_category().message(errno));
}

fs::path folder_of(const fs::path& path) { return path.has_parent_path() ? path.parent_path() : "."; }

/// A link in /proc refers to an open file, not to the path that it shows.
bool is_in_proc(const fs::path& path) {
  struct statfs system{};
  return statfs(folder_of(path).c_str(), &system) == 0 && system.f_type == PROC_SUPER_MAGIC;
}

/// The path at the end of a chain of symbolic links, whether or not it exists. Links in /proc are not followed.
fs::path follow_links(fs::path path) {
  constexpr int kMostLinks = 40;
  std::error_code error;
  for (int i = 0; i < kMostLinks && fs::is_symlink(path, error) && !is_in_proc(path); ++i)
    path = path.parent_path() / fs::read_symlink(path, error);
  return path;
}

bool can_be_replaced(const fs::path& target) {
  std::error_code ignored;
  const fs::file_status status = fs::symlink_status(target, ignored);
  return !fs::exists(status) || fs::is_regular_file(status);
}

/// Standard output and standard error are duplicated, since reopening would truncate a file that the shell appends to.
int open_in_place(const fs::path& target) {
  std::error_code ignored;
  for (const int stream : {STDOUT_FILENO, STDERR_FILENO}) {
    if (target.filename() == std::to_string(stream) && fs::equivalent(folder_of(target), "/proc/self/fd", ignored))
      return fcntl(stream, F_DUPFD_CLOEXEC, 0);
  }
  return open(target.c_str(), O_WRONLY | O_TRUNC | O_CLOEXEC);
}

void write_pieces(const Descriptor& file, std::span<const std::string_view> pieces, const fs::path& name) {
  check(file.is_open(), "write", name);
  for (const std::string_view piece : pieces) check(file.write_all(piece), "write", name);
}

/// Creates a temporary file in the folder of `target`. Returns its descriptor, and stores its path in `partial`.
int create_beside(const fs::path& target, mode_t mode, fs::path& partial) {
  static std::atomic<uint64_t> count = 0;
  for (;;) {
    partial = folder_of(target) / fmt::format(".fusee.{}.{}.partial", getpid(), count++);
    const int file = open(partial.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode);
    if (file >= 0 || errno != EEXIST) return file;
  }
}

/// Copies the owner, group and permissions, as far as this user may. Only root can change the owner, but other users
/// may be able to keep the group.
void copy_ownership(const struct stat& old, const Descriptor& file) {
  const bool has_group =
      fchown(file.number(), old.st_uid, old.st_gid) == 0 || fchown(file.number(), -1, old.st_gid) == 0;
  fchmod(file.number(), old.st_mode & (S_IRWXU | S_IRWXO | (has_group ? S_IRWXG : (old.st_mode & S_IRWXO) << 3)));
}

void replace(const fs::path& target, std::span<const std::string_view> pieces, const fs::path& name) {
  struct stat old{};
  const bool exists = stat(target.c_str(), &old) == 0;
  // rename() checks only the folder's permissions, so it would replace a read-only file.
  check(!exists || access(target.c_str(), W_OK) == 0, "write", name);
  fs::path partial;
  const Descriptor file(create_beside(target, exists ? S_IRUSR | S_IWUSR : DEFFILEMODE, partial));
  check(file.is_open(), exists ? "make a file beside" : "write", name);
  try {
    write_pieces(file, pieces, name);
    if (exists) copy_ownership(old, file);
    // A network file system reports a full disk only when a descriptor is closed.
    check(close(dup(file.number())) == 0, "write", name);
    check(!exists || fdatasync(file.number()) == 0 || errno == EINVAL, "write", name);
    check(std::rename(partial.c_str(), target.c_str()) == 0, "replace", name);
  } catch (...) {
    unlink(partial.c_str());
    throw;
  }
}

}  // namespace

std::string read_file(const std::filesystem::path& path) {
  const File file(std::fopen(path.c_str(), "rb"), std::fclose);
  check(file != nullptr, "read", path);
  std::string bytes;
  std::array<char, 1 << 16> block{};
  while (std::feof(file.get()) == 0) {
    bytes.append(block.data(), std::fread(block.data(), 1, block.size(), file.get()));
    check(std::ferror(file.get()) == 0, "read", path);
  }
  return bytes;
}

void write_file(const std::filesystem::path& path, std::span<const std::string_view> pieces) {
  const fs::path target = follow_links(path);
  if (can_be_replaced(target)) return replace(target, pieces, path);
  write_pieces(Descriptor(open_in_place(target)), pieces, path);
}

void make_folder(const std::filesystem::path& path) {
  std::error_code error;
  std::filesystem::create_directories(path, error);
  require(!error, "cannot make the folder {}: {}", path.string(), error.message());
}

void require_writable(const std::filesystem::path& path, std::span<const std::string> inputs) {
  std::error_code ignored;
  for (const std::string& input : inputs) {
    const bool same = std::filesystem::equivalent(path, input, ignored) ||
                      path.lexically_normal() == std::filesystem::path(input).lexically_normal();
    require(input.empty() || !same, "{} is named twice, and would be overwritten", input);
  }
  require(!std::filesystem::is_directory(path, ignored), "cannot write {}: it is a folder", path.string());
  const fs::path target = follow_links(path);
  const bool exists = fs::exists(target, ignored);
  check(!exists || access(target.c_str(), W_OK) == 0, "write", path);
  check(!can_be_replaced(target) || access(folder_of(target).c_str(), W_OK) == 0,
        exists ? "make a file beside" : "write", path);
}

TemporaryFolder::TemporaryFolder() {
  std::error_code error;
  const std::filesystem::path parent = std::filesystem::temp_directory_path(error);
  std::string name = std::filesystem::absolute(error ? "/tmp" : parent) / "fusee-XXXXXX";
  check(mkdtemp(name.data()) != nullptr, "make the folder", name);
  path_ = name;
}

TemporaryFolder::~TemporaryFolder() {
  std::error_code ignored;
  std::filesystem::remove_all(path_, ignored);
}

}  // namespace fusee
