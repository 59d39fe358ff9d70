#pragma once

#include <filesystem>
#include <functional>

#include "tools/bench/record.h"

// Each of these holds a lock on the file, so that the partitions of a run may share one.
namespace fusee::bench {

/// The records so far, if there is a file. A torn last line is removed from it.
std::vector<Record> resume(const std::filesystem::path& path);

/// Moves the chosen records to a new file beside this one, and returns its path. With none, it does nothing.
std::optional<std::filesystem::path> set_aside(const std::filesystem::path& path,
                                               const std::function<bool(const Key&)>& chosen);
/// The same for the whole file, whatever it holds.
std::optional<std::filesystem::path> set_aside(const std::filesystem::path& path);

/// The line is on the disk when this returns.
void append(const std::filesystem::path& path, const std::string& line);

}  // namespace fusee::bench
