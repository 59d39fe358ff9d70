#pragma once

#include <filesystem>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace fusee::cli {

/// Each throws an Error that gives the path and the system's reason.
std::string read_file(const std::filesystem::path& path);
void write_file(const std::filesystem::path& path, std::string_view bytes);
void make_folder(const std::filesystem::path& path);

/// For each name, one that is safe as a file's name. No two are equal, even in a folder that ignores letter case.
/// A name that is safe already is kept, if it is the first of its spelling.
std::vector<std::string> file_names(std::span<const std::string> names);

}  // namespace fusee::cli
