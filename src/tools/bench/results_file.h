// Reads and changes a results file. Each function locks the file, so the partitions of a run may share it.
#pragma once

#include <filesystem>
#include <functional>

#include "tools/bench/record.h"

namespace fusee::bench {

/// Returns the records so far, and removes a torn last line from the file.
std::vector<Record> resume(const std::filesystem::path& path);

/// Moves the chosen records to a new file beside this one, and returns its path. Does nothing if no record is chosen.
std::optional<std::filesystem::path> set_aside(const std::filesystem::path& path,
                                               const std::function<bool(const Key&)>& chosen);
/// Moves the whole file aside in the same way, without parsing it.
std::optional<std::filesystem::path> set_aside(const std::filesystem::path& path);

/// The line is on the disk when this returns.
void append(const std::filesystem::path& path, const std::string& line);

}  // namespace fusee::bench
