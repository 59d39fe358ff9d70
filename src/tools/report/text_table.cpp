// Lays a table out as text for a terminal.
#include <algorithm>
#include <numeric>
#include <tuple>
#include <utility>

#include "support/utf8.h"
#include "tools/report/table.h"

namespace fusee::report {
namespace {

using Lines = std::vector<std::string>;

constexpr size_t kLineWidth = 120;
constexpr size_t kGap = 2;
constexpr size_t kNarrowest = 12;
/// A word up to this long is cut only if no other lane can give way.
constexpr size_t kLongestWholeWord = 32;

/// The number of UTF-8 characters.
size_t width_of(std::string_view text) {
  return std::ranges::count_if(text, [](unsigned char byte) { return (byte & 0xc0) != 0x80; });
}

size_t longest_word_of(std::string_view text) {
  size_t longest = 0;
  for (size_t start = 0; start < text.size();) {
    const std::string_view word = text.substr(start, text.find(' ', start) - start);
    longest = std::max(longest, width_of(word));
    start += word.size() + 1;
  }
  return longest;
}

/// Breaks printable text into lines. It prefers a space outside brackets, so that a shape stays whole, then any space,
/// and cuts a word only if that is longer than a line.
Lines wrapped(std::string_view text, size_t width) {
  Lines lines;
  for (;;) {
    size_t end = 0;
    size_t space = 0;
    size_t free_space = 0;
    int depth = 0;
    for (size_t count = 0; count < width && end < text.size(); ++count) {
      depth += text[end] == '[' ? 1 : text[end] == ']' ? -1 : 0;
      end += character_size(text.substr(end));
      if (end < text.size() && text[end] == ' ') (depth > 0 ? space : free_space) = end;
    }
    if (end == text.size()) break;
    if (free_space > 0 || space > 0) end = free_space > 0 ? free_space : space;
    lines.emplace_back(text.substr(0, end));
    text.remove_prefix(end + (text[end] == ' ' ? 1 : 0));
  }
  if (!text.empty()) lines.emplace_back(text);
  return lines;
}

/// A column of the text, which holds one of the table's and those that are stacked below it.
struct Lane {
  size_t first = 0;
  size_t end = 0;
  bool numeric = false;
  size_t width = 0;
  size_t longest_word = 0;

  bool can_shrink() const { return !numeric && width > kNarrowest; }
};

std::vector<Lane> lanes_for(const Table& table, const std::vector<Lines>& rows) {
  std::vector<Lane> lanes;
  for (size_t i = 0; i < table.columns.size(); ++i) {
    if (!table.columns[i].stacked) lanes.push_back({.first = i, .numeric = table.columns[i].numeric});
    lanes.back().end = i + 1;
    Lane& lane = lanes.back();
    for (const Lines& row : rows) {
      lane.width = std::clamp(width_of(row[i]), lane.width, kLineWidth);
      lane.longest_word = std::clamp(longest_word_of(row[i]), lane.longest_word, kLongestWholeWord);
    }
  }
  size_t total = std::transform_reduce(lanes.begin(), lanes.end(), size_t{0}, std::plus(),
                                       [](const Lane& lane) { return lane.width + kGap; });
  for (; total > kLineWidth + kGap; --total) {
    Lane& widest = *std::ranges::max_element(lanes, {}, [](const Lane& lane) {
      return std::tuple(lane.can_shrink(), lane.width > lane.longest_word, lane.width);
    });
    if (!widest.can_shrink()) break;
    --widest.width;
  }
  return lanes;
}

std::string row_text(const std::vector<Lane>& lanes, const Lines& row) {
  Lines lines(1);
  size_t start = 0;
  for (const Lane& lane : lanes) {
    size_t line = 0;
    for (size_t i = lane.first; i < lane.end; ++i) {
      for (const std::string& part : wrapped(row[i], lane.width)) {
        if (line == lines.size()) lines.emplace_back();
        const size_t indent = start + (lane.numeric ? lane.width - width_of(part) : 0);
        lines[line] += std::string(indent - width_of(lines[line]), ' ') + part;
        ++line;
      }
    }
    start += lane.width + kGap;
  }
  std::string text;
  for (const std::string& line : lines) text += line + "\n";
  return text;
}

std::string to_text(const Table& table) {
  std::string text;
  for (const std::string& line : wrapped(printable(table.caption), kLineWidth)) text += line + "\n";
  if (table.rows.empty()) return text;
  std::vector<Lines> rows = table.rows;
  rows.insert(rows.begin(), table.titles());
  for (Lines& row : rows) {
    row.resize(table.columns.size());
    for (std::string& cell : row) cell = printable(cell);
  }
  // The titles of stacked columns share a line.
  for (size_t i = table.columns.size(); i-- > 1;) {
    if (table.columns[i].stacked) rows[0][i - 1] += " / " + std::exchange(rows[0][i], {});
  }
  const std::vector<Lane> lanes = lanes_for(table, rows);
  for (const Lines& row : rows) text += row_text(lanes, row);
  return text;
}

}  // namespace

std::string to_text(const std::vector<Table>& tables) {
  std::string text;
  for (const Table& table : tables) text += (text.empty() ? "" : "\n") + to_text(table);
  return text;
}

}  // namespace fusee::report
