#include "shape/requirement.h"

#include "support/error.h"

namespace fusee {
namespace {

[[noreturn]] void refuse(std::span<const Symbol> symbols, std::span<const int64_t> sizes, std::string_view failure) {
  std::string values;
  for (size_t i = 0; i < symbols.size(); ++i) {
    values += fmt::format("{}{} = {}", i == 0 ? "with " : ", ", symbols[i].name, sizes[i]);
  }
  fail("{}{}{}", values, values.empty() ? "" : ": ", failure);
}

}  // namespace

void check_sizes(std::span<const Requirement> requirements, std::span<const Symbol> symbols,
                 std::span<const int64_t> sizes) {
  require(sizes.size() == symbols.size(), "the graph has {} symbolic sizes, but {} were given", symbols.size(),
          sizes.size());
  for (const int64_t size : sizes) {
    if (size < 0) refuse(symbols, sizes, "a size is negative");
  }
  for (const Requirement& requirement : requirements) {
    if (requirement.slack.evaluate(sizes) < 0 && requirement.elements.evaluate(sizes) != 0) {
      refuse(symbols, sizes, requirement.failure);
    }
  }
}

}  // namespace fusee
