#include "tools/bench/words.h"

#include <algorithm>
#include <cctype>

#include "support/error.h"

namespace fusee::bench {

std::string shell_line(std::span<const std::string> words) {
  const auto is_plain = [](unsigned char c) {
    return std::isalnum(c) != 0 || std::string_view("_-+=:,./@%").find(static_cast<char>(c)) != std::string_view::npos;
  };
  std::string line;
  for (const std::string& word : words) {
    const bool plain = !word.empty() && std::ranges::all_of(word, is_plain);
    line += line.empty() ? "" : " ";
    line += plain ? "" : "'";
    for (const char c : word) {
      const bool control = std::iscntrl(static_cast<unsigned char>(c)) != 0;
      line += control ? fmt::format("'$'\\{:03o}''", int{c}) : c == '\'' ? "'\\''" : std::string(1, c);
    }
    line += plain ? "" : "'";
  }
  return line;
}

std::vector<std::string> split_words(std::string_view line) {
  std::vector<std::string> words;
  bool inside = false;
  char quote = 0;
  for (size_t i = 0; i < line.size(); ++i) {
    const char c = line[i];
    const bool gap = !quote && std::isspace(static_cast<unsigned char>(c)) != 0;
    if (!gap && !inside) words.emplace_back();
    inside = !gap;
    const bool escapes =
        c == '\\' && i + 1 < line.size() && (!quote || (quote == '"' && (line[i + 1] == '"' || line[i + 1] == '\\')));
    if (escapes) {
      words.back() += line[++i];
    } else if (quote ? c == quote : c == '\'' || c == '"') {
      quote = quote ? '\0' : c;
    } else if (!gap) {
      words.back() += c;
    }
  }
  require(!quote, "a quote is not closed in: {}", line);
  return words;
}

}  // namespace fusee::bench
