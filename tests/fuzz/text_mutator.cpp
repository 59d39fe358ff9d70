#include <vector>

#include "fuzz/mutator.h"

/// Replaces one number, in one place or in all, so that sizes that must agree still do.
std::string fusee::test::mutated(std::string file, Dice& dice) {
  constexpr std::string_view kDigits = "0123456789";
  constexpr std::string_view kSeparators = " [(=";
  const std::string_view text = file;
  std::vector<std::string_view> numbers;
  for (size_t at = 1; at < text.size(); ++at) {
    const std::string_view digits = text.substr(at, text.find_first_not_of(kDigits, at) - at);
    if (!digits.empty() && kSeparators.find(text[at - 1]) != std::string_view::npos) numbers.push_back(digits);
  }
  if (numbers.empty()) return file;
  const std::string_view chosen = numbers[dice() % numbers.size()];
  const std::string fresh = std::to_string(awkward_integer(dice));
  const bool everywhere = dice() % 2 == 0;
  std::string result = file;
  for (auto number = numbers.rbegin(); number != numbers.rend(); ++number) {
    if (everywhere ? *number == chosen : number->data() == chosen.data())
      result.replace(number->data() - text.data(), number->size(), fresh);
  }
  return result;
}
