// Converts between a command's words and shell syntax. Fusee itself never runs a command through a shell.
#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace fusee::bench {

/// A line that a POSIX shell reads as exactly these words.
std::string shell_line(std::span<const std::string> words);

/// Splits at spaces, and follows quotes and backslashes as a shell does. Nothing is expanded.
std::vector<std::string> split_words(std::string_view line);

}  // namespace fusee::bench
