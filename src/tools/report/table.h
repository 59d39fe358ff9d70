#pragma once

#include <string>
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

/// For an element's content or an attribute's value. html_lines also keeps line ends and tabs.
std::string html_text(const std::string& text);
std::string html_lines(const std::string& text);

/// With three significant digits or more, and no exponent.
std::string figure(double value);

/// With each control character as "?", so that it cannot steer a terminal.
std::string printable(std::string text);

}  // namespace fusee::report
