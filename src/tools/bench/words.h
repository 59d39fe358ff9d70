#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

// Commands as text. No shell ever runs one for Fusee.
namespace fusee::bench {

/// A line that a POSIX shell reads as exactly these words.
std::string shell_line(std::span<const std::string> words);

/// Splits at spaces, and follows quotes and backslashes as a shell does. Nothing is expanded.
std::vector<std::string> split_words(std::string_view line);

}  // namespace fusee::bench
