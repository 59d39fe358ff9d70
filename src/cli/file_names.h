#pragma once

#include <span>
#include <string>
#include <vector>

namespace fusee::cli {

/// For each name, one that is safe as a file's name. No two are equal, even in a folder that ignores letter case.
/// A name that is safe already is kept, if it is the first of its spelling.
std::vector<std::string> file_names(std::span<const std::string> names);

}  // namespace fusee::cli
