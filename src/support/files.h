// Reading files, replacing them atomically, and making folders. Each function reports a failure with an Error that
// gives the path and the system's reason.
#pragma once

#include <filesystem>
#include <span>
#include <string>
#include <string_view>

namespace fusee {

std::string read_file(const std::filesystem::path& path);
/// Replaces the file atomically: a failure leaves the old file, and a process that has it open or mapped keeps the old
/// bytes. Symbolic links are followed and kept, and permissions are kept. A target that cannot be replaced, such as a
/// pipe, a device or /dev/stdout, is written in place.
void write_file(const std::filesystem::path& path, std::span<const std::string_view> pieces);
inline void write_file(const std::filesystem::path& path, std::string_view bytes) { write_file(path, {&bytes, 1}); }
void make_folder(const std::filesystem::path& path);

/// Throws if `path` cannot be written or is one of `inputs`, and changes nothing. Call it before long work whose result
/// goes to `path`.
void require_writable(const std::filesystem::path& path, std::span<const std::string> inputs = {});

/// A new, private folder, which is removed with all that it holds.
class TemporaryFolder {
 public:
  TemporaryFolder();
  ~TemporaryFolder();
  TemporaryFolder(const TemporaryFolder&) = delete;
  TemporaryFolder& operator=(const TemporaryFolder&) = delete;

  const std::filesystem::path& path() const { return path_; }

 private:
  std::filesystem::path path_;
};

}  // namespace fusee
