// The regular expression of --filter.
#include <regex>

#include "tools/report/listing.h"

namespace fusee::report {

std::function<bool(const std::string&)> compile_filter(const std::string& pattern) {
  // std::regex recurses for each character of a pattern and of a text, so both are limited in length.
  constexpr size_t kLongest = 1000;
  require(pattern.size() <= kLongest, "the filter is longer than {} characters", kLongest);
  try {
    return [expression = std::regex(pattern)](const std::string& text) {
      return std::regex_search(text.substr(0, kLongest), expression);
    };
  } catch (const std::regex_error& error) {
    fail("the filter '{}' is not a regular expression: {}", pattern, error.what());
  }
}

}  // namespace fusee::report
