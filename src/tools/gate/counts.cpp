#include "tools/gate/counts.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <optional>
#include <utility>

#include "support/error.h"
#include "support/utf8.h"
#include "tools/report/table.h"
#include "tools/report/text.h"

namespace fusee::gate {
namespace {

using Fields = std::vector<std::string>;

std::string trimmed(std::string_view text) {
  const size_t first = text.find_first_not_of(" \t");
  return first == std::string_view::npos ? ""
                                         : std::string(text.substr(first, text.find_last_not_of(" \t") + 1 - first));
}

/// Splits a CSV line into trimmed fields, and drops the empty ones at its end.
Fields split(std::string_view line, char separator) {
  Fields fields(1);
  bool quoted = false;
  for (size_t i = 0; i < line.size(); ++i) {
    if (quoted && line.substr(i).starts_with("\"\"")) {
      fields.back() += line[i++];
    } else if (line[i] == '"' && (quoted || trimmed(fields.back()).empty())) {
      quoted = !quoted;
    } else if (line[i] == separator && !quoted) {
      fields.emplace_back();
    } else {
      fields.back() += line[i];
    }
  }
  for (std::string& field : fields) field = trimmed(field);
  while (!fields.empty() && fields.back().empty()) fields.pop_back();
  return fields;
}

/// Parses a number of 0 or more. A comma is read as a decimal mark, but is refused where it could separate thousands.
/// With `points_may_group`, an ambiguous point is refused too.
std::optional<double> to_number(std::string text, bool points_may_group) {
  const size_t mark = text.find_first_of(points_may_group ? ",." : ",");
  if (mark != std::string::npos) {
    const bool three_digits =
        mark + 4 == text.size() && text.find_first_not_of("0123456789", mark + 1) == std::string::npos;
    if (three_digits && !text.starts_with('0') && (mark <= 3 || text[mark] == ',')) return std::nullopt;
    text[mark] = '.';
  }
  const std::optional<double> value = report::parse_number<double>(text);
  return value && *value >= 0 ? value : std::nullopt;
}

class Reader {
 public:
  Reader(const std::string& file, Role role) : counts_{file}, columns_(role == Role::kExpectations ? 4 : 3) {}

  Counts read(std::string_view text) && {
    require(!text.starts_with("\xff\xfe") && !text.starts_with("\xfe\xff"), "{} is UTF-16; save it as UTF-8",
            counts_.file);
    text = without_byte_order_mark(text);
    while (!text.empty()) {
      const size_t end = std::min(text.find_first_of("\r\n"), text.size());
      ++line_;
      read_line(trimmed(text.substr(0, end)));
      text.remove_prefix(std::min(end + (text.substr(end).starts_with("\r\n") ? 2 : 1), text.size()));
    }
    return std::move(counts_);
  }

 private:
  [[noreturn]] void refuse(const std::string& cause) const { fail("{}, line {}: {}", counts_.file, line_, cause); }

  void read_line(const std::string& line) {
    if (line.find_first_not_of(",;\t\"") == std::string::npos || line.starts_with("sep=")) return;
    if (line.starts_with('#') || line.starts_with("\"#")) return read_comment(line);
    if (!separator_) separator_ = choose_separator(line);
    const Fields fields = split(line, *separator_);
    if (fields.empty()) return;
    const bool first = !std::exchange(seen_row_, true);
    if (first && is_header(fields)) return;
    if (fields.size() != columns_) {
      refuse(fmt::format("expected {}, but there {}", columns_ == 4 ? "name,metric,value,margin" : "name,metric,value",
                         fields.size() == 1 ? "is 1 field" : fmt::format("are {} fields", fields.size())));
    }
    if (fields[0].empty() || fields[1].empty()) refuse("the name or the metric is empty");
    Count row{as_text(fields[0]), as_text(fields[1]), number(fields[2], "value"),
              columns_ == 4 ? margin(fields[3]) : 0};
    const auto [earlier, fresh] = lines_.try_emplace({row.name, row.metric}, line_);
    if (!fresh) refuse(fmt::format("{} {} is a duplicate of line {}", row.name, row.metric, earlier->second));
    row.comments = std::exchange(counts_.last_comments, "");
    counts_.rows.push_back(std::move(row));
  }

  /// A spreadsheet pads a comment line with separators, and may put it in quotes.
  void read_comment(const std::string& line) {
    const std::string text = line[0] == '"' ? split(line.substr(0, line.rfind('"') + 1), '\n')[0]
                                            : line.substr(0, line.find_last_not_of(",;\t") + 1);
    const std::string body = trimmed(text.substr(1));
    for (const std::string key : {"counter", "toolchain", "python"}) {
      if (!body.starts_with(key + ":")) continue;
      counts_.conditions[key] = trimmed(body.substr(key.size() + 1));
      return;
    }
    counts_.last_comments += text + "\n";
  }

  /// The comma is tried last, since it may be a decimal mark.
  char choose_separator(const std::string& line) const {
    for (const char separator : {';', '\t'}) {
      if (split(line, separator).size() >= 3) return separator;
    }
    return ',';
  }

  /// Recognises a header by its words, so that a first row with a bad value is not mistaken for one.
  static bool is_header(const Fields& fields) {
    const auto says = [&](size_t column, std::string_view word) {
      const auto same = [](unsigned char a, char b) { return std::tolower(a) == b; };
      return !std::ranges::search(fields[column], word, same).empty();
    };
    if (fields.size() < 3 || std::ranges::any_of(fields[2], [](char c) { return c >= '0' && c <= '9'; })) return false;
    return says(1, "metric") || says(2, "value") || says(2, "result") || says(2, "expected");
  }

  static std::string as_text(const std::string& field) {
    return field.starts_with('\'') && report::looks_like_formula(field) ? field.substr(1) : field;
  }

  double number(const std::string& field, std::string_view what) const {
    const std::optional<double> value = to_number(field, separator_ != ',');
    if (!value)
      refuse(fmt::format("the {} '{}' is not a number of 0 or more without marks between thousands", what, field));
    return *value;
  }

  double margin(const std::string& field) const {
    const bool percent = field.ends_with('%');
    const double value =
        percent ? number(trimmed(field.substr(0, field.size() - 1)), "margin") / 100 : number(field, "margin");
    if (value > 1) refuse(fmt::format("the margin '{}' is over 100%; write 0.015 for 1.5%", field));
    return value;
  }

  Counts counts_;
  size_t columns_;
  int line_ = 0;
  bool seen_row_ = false;
  std::optional<char> separator_;
  std::map<std::pair<std::string, std::string>, int> lines_;
};

std::string result_text(const Count& row) {
  return fmt::format("{},{},{}", report::csv_text(row.name), report::csv_text(row.metric), number_text(row.value));
}

std::string heading_of(const Counts& counts) {
  std::string text;
  for (const auto& [key, value] : counts.conditions) text += fmt::format("# {}: {}\n", key, value);
  return text;
}

}  // namespace

const Count* Counts::find(const Count& like) const {
  const auto found =
      std::ranges::find_if(rows, [&](const Count& row) { return row.name == like.name && row.metric == like.metric; });
  return found == rows.end() ? nullptr : &*found;
}

Counts read_counts(std::string_view text, const std::string& file, Role role) { return Reader(file, role).read(text); }

std::string write_expectations(const Counts& counts) {
  std::string text = heading_of(counts);
  for (const Count& row : counts.rows) {
    text +=
        fmt::format("{}{}{},{}\n", text.empty() ? "" : "\n", row.comments, result_text(row), number_text(row.margin));
  }
  return text + counts.last_comments;
}

std::string write_results(const Counts& counts) {
  std::string text = heading_of(counts);
  for (const Count& row : counts.rows) text += result_text(row) + "\n";
  return text;
}

std::string number_text(double value) {
  std::array<char, 400> digits{};
  return {digits.data(), std::to_chars(digits.begin(), digits.end(), value, std::chars_format::fixed).ptr};
}

}  // namespace fusee::gate
