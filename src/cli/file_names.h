// Turns the names of a model's outputs into file names.
#pragma once

#include <span>
#include <string>
#include <vector>

namespace fusee::cli {

/// Returns a safe file name for each name. The results are distinct, even on a file system that ignores case. A name
/// that is already safe is kept, unless an earlier one has the same spelling.
std::vector<std::string> file_names(std::span<const std::string> names);

}  // namespace fusee::cli
