// Small text helpers that the tools and the command share: counts in words, and number parsing.
#pragma once

#include <fmt/core.h>

#include <charconv>
#include <cmath>
#include <optional>
#include <string>
#include <string_view>

namespace fusee::report {

/// A count with its noun: "1 kernel", "2 kernels".
inline std::string count_text(size_t count, std::string_view noun) {
  return fmt::format("{} {}{}", count, noun, count == 1 ? "" : "s");
}

/// Parses all of `text` as one finite number, or returns nullopt.
template <class T>
std::optional<T> parse_number(std::string_view text) {
  T value = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  const bool valid = error == std::errc() && end == text.data() + text.size() && std::isfinite(value);
  return valid ? std::optional(value) : std::nullopt;
}

}  // namespace fusee::report
