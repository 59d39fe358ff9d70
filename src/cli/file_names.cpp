#include "cli/file_names.h"

#include <fmt/core.h>

#include <cctype>
#include <unordered_set>

namespace fusee::cli {
namespace {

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
