// Tables, and their rendering as text, HTML, CSV and Markdown, with the escaping that each format needs.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace fusee::report {

/// Plain text in rows and columns. Every renderer escapes it, so none of it is read as markup.
struct Table {
  struct Column {
    std::string title;
    bool numeric = false;
    bool stacked = false;  ///< As text, its cells stand below those of the column before it.
  };

  std::vector<std::string> titles() const;

  std::string caption;
  std::vector<Column> columns;
  std::vector<std::vector<std::string>> rows;
};

/// The tables, with an empty line between them. Captions and text cells are wrapped to fit 120 columns.
std::string to_text(const std::vector<Table>& tables);
/// An HTML fragment.
std::string to_html(const std::vector<Table>& tables);
/// These two leave out the caption.
std::string to_csv(const Table& table);
std::string to_markdown(const Table& table);

/// Whether a spreadsheet would take this cell for a formula, or a CSV reader for a comment. csv_text puts an apostrophe
/// before such a cell.
bool looks_like_formula(std::string_view text);
std::string csv_text(std::string text);
std::string markdown_text(const std::string& text);
/// Escapes text for an element's content or an attribute's value. html_lines also keeps line ends and tabs.
std::string html_text(const std::string& text);
std::string html_lines(const std::string& text);

/// The part as a percentage, or nothing if the whole is 0.
std::string percent(double part, double whole);

/// Formats a number with three significant digits or more, and no exponent.
std::string figure(double value);

/// Substitutes "?" for control characters, which could steer a terminal, and for anything else that XML forbids.
std::string printable(std::string_view text);

}  // namespace fusee::report
