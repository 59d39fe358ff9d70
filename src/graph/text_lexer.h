// Splits .fir text into tokens, and reports syntax errors with their position.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "support/error.h"

namespace fusee::text {

/// The newest version of the text form, which is the one that is printed.
inline constexpr int kVersion = 1;

struct Token {
  /// A statement stops at a kBreak. A kInvalid token is the last, and its text is the cause.
  enum class Kind : uint8_t { kWord, kNumber, kString, kPunctuation, kBreak, kEnd, kInvalid };

  Kind kind = Kind::kEnd;
  std::string text;  ///< For a string, with its escapes resolved.
  int64_t line = 1;
  int64_t column = 1;

  /// Whether it is this word or punctuation mark.
  bool is(std::string_view spelling) const {
    return (kind == Kind::kWord || kind == Kind::kPunctuation) && text == spelling;
  }
};

/// An Error whose message starts "LINE:COLUMN: ".
class SyntaxError : public Error {
 public:
  using Error::Error;
};

template <class... Args>
[[noreturn]] void fail_at(const Token& token, fmt::format_string<Args...> format, Args&&... args) {
  fail<SyntaxError>("{}:{}: {}", token.line, token.column, fmt::format(format, std::forward<Args>(args)...));
}

/// The last token is a kEnd or a kInvalid. The lexer throws nothing, so that the version is checked first.
std::vector<Token> tokenize(std::string_view text);

bool is_word(std::string_view text);

/// `text` as a string token, in ASCII.
std::string quote(std::string_view text);

}  // namespace fusee::text
