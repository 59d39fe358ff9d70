#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace fusee::report {

/// Plain text in rows and columns. No renderer gives any of it a meaning.
struct Table {
  struct Column {
    std::string title;
    bool numeric = false;
  };

  std::string caption;
  std::vector<Column> columns;
  std::vector<std::vector<std::string>> rows;
};

/// The tables, with an empty line between them.
std::string to_text(const std::vector<Table>& tables);
/// A fragment of a page.
std::string to_html(const std::vector<Table>& tables);
/// Without the caption.
std::string to_csv(const Table& table);
std::string to_markdown(const Table& table);

/// A spreadsheet takes such a cell for a formula, or a reader for a comment. An apostrophe before it keeps it text.
bool looks_like_formula(std::string_view text);
std::string csv_text(std::string text);
std::string markdown_text(const std::string& text);
/// For an element's content or an attribute's value. html_lines also keeps line ends and tabs.
std::string html_text(const std::string& text);
std::string html_lines(const std::string& text);

/// With three significant digits or more, and no exponent.
std::string figure(double value);

/// With "?" for each control character, which could steer a terminal, and for all else that XML refuses.
std::string printable(std::string_view text);

}  // namespace fusee::report
