#include "import/aten/signature.h"

#include <charconv>

#include "support/error.h"

namespace fusee::aten {
namespace {

template <class T>
std::optional<T> parse_number(std::string_view text) {
  T number = 0;
  const char* begin = text.data();
  const char* end = begin + text.size();
  return std::from_chars(begin, end, number).ptr == end ? std::optional(number) : std::nullopt;
}

Argument parse_default(std::string_view text) {
  if (text == "None") return {};
  if (text == "True" || text == "False") return {text == "True"};
  if (text.starts_with('[')) {
    Argument::List items;
    for (const std::string_view item : split_at_commas(text.substr(1, text.size() - 2)))
      items.push_back(parse_default(item));
    return {std::move(items)};
  }
  if (const std::optional<int64_t> integer = parse_number<int64_t>(text)) return {Dim(*integer)};
  if (const std::optional<double> number = parse_number<double>(text)) return {*number};
  return {std::string(text)};
}

}  // namespace

Signature::Signature(std::string_view text) : text_(text) {
  constexpr std::string_view kOptions = "OPTIONS";
  if (const size_t at = text_.find(kOptions); at != std::string::npos) {
    text_.replace(at, kOptions.size(), "dtype=None, layout=None, device=None, pin_memory=None");
  }
  for (const std::string_view piece : split_at_commas(text_)) {
    const size_t equals = piece.find('=');
    Parameter& parameter = parameters_.emplace_back(Parameter{std::string(piece.substr(0, equals))});
    if (equals != std::string_view::npos) parameter.default_value = parse_default(piece.substr(equals + 1));
  }
}

std::optional<int> Signature::position(std::string_view name) const {
  for (int i = 0; i < std::ssize(parameters_); ++i) {
    if (parameters_[i].name == name) return i;
  }
  return std::nullopt;
}

std::vector<const Argument*> Signature::bind(const Invocation& invocation) const {
  require(invocation.arguments.size() <= parameters_.size(), "it takes at most {} arguments, not {}",
          parameters_.size(), invocation.arguments.size());
  std::vector<const Argument*> bound(parameters_.size());
  for (size_t i = 0; i < invocation.arguments.size(); ++i) bound[i] = &invocation.arguments[i];
  for (const auto& [keyword, argument] : invocation.keywords) {
    const std::optional<int> at = position(keyword);
    if (!at) fail("it has no argument '{}'", keyword);
    require(bound[*at] == nullptr, "'{}' is given twice", keyword);
    bound[*at] = &argument;
  }
  for (size_t i = 0; i < bound.size(); ++i) {
    if (bound[i] != nullptr) continue;
    const auto& [name, default_value] = parameters_[i];
    if (!default_value) fail("'{}' is missing", name);
    bound[i] = &*default_value;
  }
  return bound;
}

std::vector<std::string_view> split_at_commas(std::string_view text) {
  std::vector<std::string_view> pieces;
  while (!text.empty()) {
    size_t comma = text.find_first_of(",[");
    if (comma != std::string_view::npos && text[comma] == '[') comma = text.find(',', text.find(']'));
    pieces.push_back(text.substr(0, comma));
    text = comma == std::string_view::npos ? "" : text.substr(text.find_first_not_of(' ', comma + 1));
  }
  return pieces;
}

}  // namespace fusee::aten
