#include "cli/files.h"

#include <array>
#include <cctype>
#include <cerrno>
#include <cstdio>
#include <memory>
#include <system_error>
#include <unordered_set>

#include "support/error.h"

namespace fusee::cli {
namespace {

using File = std::unique_ptr<std::FILE, int (*)(std::FILE*)>;

void check(bool succeeded, std::string_view action, const std::filesystem::path& path) {
  if (!succeeded) fail("cannot {} {}: {}", action, path.string(), std::generic_category().message(errno));
}

std::string safe_name(std::string_view name) {
  constexpr size_t kLongest = 200;
  std::string safe(name.empty() ? "output" : name.substr(0, kLongest));
  for (char& c : safe) {
    const bool inner_mark = (c == '.' || c == '-') && &c != safe.data();
    if (std::isalnum(static_cast<unsigned char>(c)) == 0 && !inner_mark) c = '_';
  }
  return safe;
}

std::string lower_case(std::string text) {
  for (char& c : text) c = static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
  return text;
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

void write_file(const std::filesystem::path& path, std::string_view bytes) {
  File file(std::fopen(path.c_str(), "wb"), std::fclose);
  check(file && std::fwrite(bytes.data(), 1, bytes.size(), file.get()) == bytes.size() &&
            std::fclose(file.release()) == 0,
        "write", path);
}

void make_folder(const std::filesystem::path& path) {
  std::error_code error;
  std::filesystem::create_directories(path, error);
  require(!error, "cannot make the folder {}: {}", path.string(), error.message());
}

std::vector<std::string> file_names(std::span<const std::string> names) {
  std::unordered_set<std::string> taken;
  const auto take = [&](const std::string& name) { return taken.insert(lower_case(name)).second; };
  std::vector<std::string> results(names.size());
  for (size_t i = 0; i < names.size(); ++i) {
    if (safe_name(names[i]) == names[i] && take(names[i])) results[i] = names[i];
  }
  for (size_t i = 0; i < names.size(); ++i) {
    if (!results[i].empty()) continue;
    const std::string stem = results[i] = safe_name(names[i]);
    for (int copy = 2; !take(results[i]); ++copy) results[i] = fmt::format("{}_{}", stem, copy);
  }
  return results;
}

}  // namespace fusee::cli
