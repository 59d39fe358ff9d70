#include "graph/text_lexer.h"

#include <algorithm>
#include <array>
#include <charconv>

#include "support/utf8.h"

namespace fusee::text {
namespace {

using Kind = Token::Kind;

bool is_digit(char c) { return c >= '0' && c <= '9'; }
bool starts_word(char c) { return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || c == '_'; }
bool continues_word(char c) { return starts_word(c) || is_digit(c) || c == '.'; }
bool is_printable(char c) { return c >= ' ' && c <= '~'; }
bool is_line_end(char c) { return c == '\n' || c == '\r'; }
bool continues_character(char c) { return (c & 0xc0) == 0x80; }

/// The error message for the unexpected character at the start of `rest`.
std::string describe_stray(std::string_view rest) {
  if (is_printable(rest[0])) return fmt::format("unexpected character '{}'", rest[0]);
  const auto lead = static_cast<uint8_t>(rest[0]);
  const size_t length = character_size(rest);
  if (length < 2) return fmt::format("unexpected byte 0x{:02x}; a .fir file is UTF-8 text", lead);
  uint32_t code = lead & 0x7f >> length;
  for (const char c : rest.substr(1, length - 1)) code = code << 6 | (c & 0x3f);
  return fmt::format("unexpected character U+{:04X}; only comments and strings may hold more than ASCII", code);
}

bool looks_like_utf16(std::string_view text) {
  using namespace std::string_view_literals;
  return std::ranges::any_of(std::array{"\xff\xfe"sv, "\xfe\xff"sv, "f\0"sv, "\0f"sv, "#\0"sv, "\0#"sv},
                             [&](std::string_view start) { return text.starts_with(start); });
}

class Lexer {
 public:
  explicit Lexer(std::string_view text) : rest_(text) {}

  Token next() {
    skip_blanks();
    Token token{Kind::kEnd, "", line_, column_};
    if (rest_.empty()) return token;
    if (is_line_end(peek()) || peek() == ';') {
      token.kind = Kind::kBreak;
      token.text = take();
    } else if (starts_word(peek())) {
      token.kind = Kind::kWord;
      while (continues_word(peek())) token.text += take();
    } else if (is_digit(peek()) || (peek() == '.' && is_digit(peek(1)))) {
      token.kind = Kind::kNumber;
      const auto exponent_sign = [&] { return (peek() == '+' || peek() == '-') && (token.text.back() | 0x20) == 'e'; };
      while (continues_word(peek()) || exponent_sign()) token.text += take();
    } else if (peek() == '"') {
      return string(token);
    } else if (std::string_view("=:,+-*()[]{}").find(peek()) != std::string_view::npos) {
      token.kind = Kind::kPunctuation;
      token.text = take();
      if (token.is("(") || token.is("[")) ++open_;
      if (token.is(")") || token.is("]")) --open_;
    } else {
      return invalid(describe_stray(rest_));
    }
    return token;
  }

 private:
  char peek(size_t ahead = 0) const { return ahead < rest_.size() ? rest_[ahead] : '\0'; }

  char take() {
    if (rest_.starts_with("\r\n")) rest_.remove_prefix(1);
    const char c = rest_.front();
    rest_.remove_prefix(1);
    if (is_line_end(c)) {
      ++line_;
      column_ = 1;
    } else if (!continues_character(c)) {
      ++column_;
    }
    return c;
  }

  void skip_blanks() {
    // Text that is copied from a web page often has no-break spaces.
    constexpr std::string_view kNoBreakSpace = "\xc2\xa0";
    while (true) {
      if (peek() == '#') {
        while (!rest_.empty() && !is_line_end(peek())) take();
      } else if (rest_.starts_with(kNoBreakSpace)) {
        take();
        take();
      } else if (peek() == ' ' || peek() == '\t' || (open_ > 0 && is_line_end(peek()))) {
        take();
      } else {
        return;
      }
    }
  }

  Token invalid(std::string cause) const { return {Kind::kInvalid, std::move(cause), line_, column_}; }

  Token string(Token token) {
    token.kind = Kind::kString;
    for (take(); peek() != '"';) {
      if (rest_.empty() || is_line_end(peek())) {
        return {Kind::kInvalid, "the string does not end on its line", token.line, token.column};
      }
      if (peek() != '\\') {
        token.text += take();
      } else if (!escape(token.text)) {
        return invalid(R"(a string's escapes are \", \\, \n, \t and \xHH)");
      }
    }
    take();
    return token;
  }

  bool escape(std::string& text) {
    int length = 2;
    if (const size_t found = std::string_view(R"("\nt)").find(peek(1)); found != std::string_view::npos) {
      text += "\"\\\n\t"[found];
    } else {
      length = 4;
      if (peek(1) != 'x' || std::ssize(rest_) < length) return false;
      uint8_t byte = 0;
      if (std::from_chars(rest_.data() + 2, rest_.data() + length, byte, 16).ptr != rest_.data() + length) return false;
      text += static_cast<char>(byte);
    }
    while (length-- > 0) take();
    return true;
  }

  std::string_view rest_;
  int64_t line_ = 1;
  int64_t column_ = 1;
  int64_t open_ = 0;
};

}  // namespace

std::vector<Token> tokenize(std::string_view text) {
  if (looks_like_utf16(text)) return {{Kind::kInvalid, "the file is UTF-16 or UTF-32; save it as UTF-8"}};
  Lexer lexer(without_byte_order_mark(text));
  std::vector<Token> tokens{lexer.next()};
  while (tokens.back().kind != Kind::kEnd && tokens.back().kind != Kind::kInvalid) tokens.push_back(lexer.next());
  return tokens;
}

bool is_word(std::string_view text) {
  return !text.empty() && starts_word(text[0]) && std::ranges::all_of(text, continues_word);
}

std::string quote(std::string_view text) {
  std::string quoted = "\"";
  for (const char c : text) {
    if (c == '"' || c == '\\') quoted += '\\';
    quoted += is_printable(c) ? std::string(1, c) : fmt::format("\\x{:02x}", static_cast<uint8_t>(c));
  }
  return quoted + '"';
}

}  // namespace fusee::text
