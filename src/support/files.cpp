#include "support/files.h"

#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstdio>
#include <memory>
#include <system_error>

#include "support/error.h"

namespace fusee {
namespace {

using File = std::unique_ptr<std::FILE, int (*)(std::FILE*)>;

void check(bool succeeded, std::string_view action, const std::filesystem::path& path) {
  if (!succeeded) fail("cannot {} {}: {}", action, path.string(), std::generic_category().message(errno));
}

void write_pieces(const std::filesystem::path& path, const std::filesystem::path& name,
                  std::span<const std::string_view> pieces) {
  File file(std::fopen(path.c_str(), "wb"), std::fclose);
  check(file != nullptr, "write", name);
  for (const std::string_view piece : pieces) {
    check(piece.empty() || std::fwrite(piece.data(), 1, piece.size(), file.get()) == piece.size(), "write", name);
  }
  check(std::fclose(file.release()) == 0, "write", name);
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

void write_file(const std::filesystem::path& path, std::string_view bytes) { write_pieces(path, path, {&bytes, 1}); }

void replace_file(const std::filesystem::path& path, std::span<const std::string_view> pieces) {
  namespace fs = std::filesystem;
  std::error_code error;
  const bool is_new = !fs::exists(fs::symlink_status(path, error));
  if (!is_new && !fs::is_regular_file(path, error)) return write_pieces(path, path, pieces);
  const fs::path target = is_new ? path : fs::canonical(path);
  const fs::path partial = fmt::format("{}.{}.partial", target.string(), getpid());
  try {
    write_pieces(partial, path, pieces);
    if (!is_new) fs::permissions(partial, fs::status(target).permissions(), error);
    check(std::rename(partial.c_str(), target.c_str()) == 0, "replace", path);
  } catch (const Error&) {
    fs::remove(partial, error);
    throw;
  }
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
  const std::filesystem::path folder = path.has_parent_path() ? path.parent_path() : ".";
  check(access((std::filesystem::exists(path, ignored) ? path : folder).c_str(), W_OK) == 0, "write", path);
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
