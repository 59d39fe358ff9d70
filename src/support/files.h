#pragma once

#include <filesystem>
#include <span>
#include <string>
#include <string_view>

// Each throws an Error that gives the path and the system's reason.
namespace fusee {

std::string read_file(const std::filesystem::path& path);
void write_file(const std::filesystem::path& path, std::string_view bytes);
/// A failure leaves the file as it was, and a process that has mapped it keeps the old bytes.
void replace_file(const std::filesystem::path& path, std::span<const std::string_view> pieces);
inline void replace_file(const std::filesystem::path& path, std::string_view bytes) { replace_file(path, {&bytes, 1}); }
void make_folder(const std::filesystem::path& path);

/// For before long work whose result goes to `path`, which must be none of its `inputs`. It changes nothing.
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
