#include "tools/report/table.h"

#include <algorithm>
#include <cctype>
#include <cmath>

#include "support/error.h"
#include "support/utf8.h"

namespace fusee::report {
namespace {

using Row = std::vector<std::string>;

/// A control character, or one of the two others that XML forbids.
bool is_hidden(std::string_view character) {
  return character < " " || (character >= "\x7f" && character < "\u00a0") || character == "\ufffe" ||
         character == "\uffff";
}

/// Replaces each of the `special` characters by a numeric character reference, such as "&#60;".
std::string escaped(const std::string& text, std::string_view special) {
  std::string result;
  for (const char c : text) {
    if (special.find(c) == std::string_view::npos) {
      result += c;
    } else {
      result += fmt::format("&#{};", static_cast<int>(c));
    }
  }
  return result;
}

std::string html_row(const Table& table, const Row& row, std::string_view tag) {
  std::string html = "<tr>";
  for (size_t i = 0; i < row.size(); ++i) {
    html += fmt::format(R"(<{0} style="text-align:{1}">{2}</{0}>)", tag,
                        table.columns[i].numeric ? "right;white-space:nowrap" : "left", html_text(row[i]));
  }
  return html + "</tr>\n";
}

}  // namespace

Row Table::titles() const {
  Row row;
  for (const Column& column : columns) row.push_back(column.title);
  return row;
}

std::string to_html(const std::vector<Table>& tables) {
  // The classes keep a notebook from reading dollar signs as mathematics.
  std::string html = "<div class=\"tex2jax_ignore mathjax_ignore\">\n";
  for (const Table& table : tables) {
    if (!table.caption.empty()) html += fmt::format("<p>{}</p>\n", html_text(table.caption));
    if (table.rows.empty()) continue;
    html += "<table>\n<thead>" + html_row(table, table.titles(), "th") + "</thead>\n<tbody>\n";
    for (const Row& row : table.rows) html += html_row(table, row, "td");
    html += "</tbody>\n</table>\n";
  }
  return html + "</div>\n";
}

std::string to_csv(const Table& table) {
  std::string text;
  const auto add = [&](const Row& row) {
    for (size_t i = 0; i < row.size(); ++i) text += csv_text(printable(row[i])) + (i + 1 < row.size() ? "," : "\n");
  };
  add(table.titles());
  std::ranges::for_each(table.rows, add);
  return text;
}

std::string to_markdown(const Table& table) {
  std::string text;
  const auto add = [&](const Row& row) {
    for (const std::string& cell : row) text += "| " + markdown_text(cell) + " ";
    text += "|\n";
  };
  add(table.titles());
  for (const Table::Column& column : table.columns) text += column.numeric ? "|--:" : "|---";
  text += "|\n";
  std::ranges::for_each(table.rows, add);
  return text;
}

bool looks_like_formula(std::string_view text) {
  const size_t first = text.find_first_not_of('\'');
  return first != std::string_view::npos && std::string_view("=+-@#").find(text[first]) != std::string_view::npos;
}

std::string csv_text(std::string text) {
  if (looks_like_formula(text)) text.insert(text.begin(), '\'');
  if (text.find_first_of(",;\t\"") == std::string::npos) return text;
  std::string quoted = "\"";
  for (const char c : text) quoted += c == '"' ? std::string("\"\"") : std::string(1, c);
  return quoted + "\"";
}

// Markdown never reads a character reference as markup.
std::string markdown_text(const std::string& text) {
  std::string result = escaped(printable(text), "\\`*[]<>|&~$@#!:");
  // An underscore between two letters or digits is plain, and names are full of those.
  for (size_t at = result.find('_'); at != std::string::npos; at = result.find('_', at + 1)) {
    const auto plain = [&](size_t i) {
      return i < result.size() && std::isalnum(static_cast<unsigned char>(result[i])) != 0;
    };
    if (!plain(at - 1) || !plain(at + 1)) result.replace(at, 1, "&#95;");
  }
  return result;
}

std::string html_text(const std::string& text) { return html_lines(printable(text)); }

std::string html_lines(const std::string& text) { return escaped(text, "<>&\"'"); }

std::string percent(double part, double whole) { return whole > 0 ? fmt::format("{:.1f}%", 100 * part / whole) : ""; }

std::string figure(double value) {
  const int decimals = value <= 0 ? 0 : std::clamp(2 - static_cast<int>(std::floor(std::log10(value))), 0, 6);
  return fmt::format("{:.{}f}", value, decimals);
}

std::string printable(std::string_view text) {
  std::string result;
  while (!text.empty()) {
    const size_t size = character_size(text);
    result += size == 0 || is_hidden(text.substr(0, size)) ? "?" : text.substr(0, size);
    text.remove_prefix(std::max<size_t>(size, 1));
  }
  return result;
}

}  // namespace fusee::report
