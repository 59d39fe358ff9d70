#include "shape/requirement.h"

#include "support/error.h"

namespace fusee {
namespace {

/// The message has the call's own sizes, and those from data that are in `slack`.
[[noreturn]] void refuse(std::span<const Symbol> symbols, std::span<const int64_t> sizes, const Dim& slack,
                         std::string_view failure) {
  std::string values;
  for (int i = 0; i < std::ssize(symbols); ++i) {
    if (symbols[i].kind != Symbol::Kind::kGiven && !has_symbol(slack, i)) continue;
    values += fmt::format("{}{} = {}", values.empty() ? "with " : ", ", symbols[i].name, sizes[i]);
  }
  fail("{}{}{}", values, values.empty() ? "" : ": ", failure);
}

}  // namespace

void check_sizes(std::span<const Requirement> requirements, std::span<const Symbol> symbols,
                 std::span<const int64_t> sizes) {
  require(sizes.size() == symbols.size(), "the graph has {} symbolic sizes, but {} were given", symbols.size(),
          sizes.size());
  for (const int64_t size : sizes) {
    if (size < 0) refuse(symbols, sizes, 0, "a size is negative");
  }
  for (const Requirement& requirement : requirements) {
    if (!requirement.holds(sizes)) refuse(symbols, sizes, requirement.slack, requirement.failure);
  }
}

void check_size_from_data(int64_t value, std::string_view origin) {
  require(value >= 0 && value <= kLargestSizeFromData, "{}{}a size from data is {}, and must be from 0 to {}", origin,
          origin.empty() ? "" : ": ", value, kLargestSizeFromData);
}

}  // namespace fusee
