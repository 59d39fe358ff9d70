// Reads and writes files of results and of expectations, in the CSV form of PyTorch's compile-time gate.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

namespace fusee::gate {

/// A phase gets a row, named "benchmark/phase", only if it takes more than this share of its benchmark.
inline constexpr double kLeastPhase = 0.01;

struct Count {
  std::string name;
  std::string metric;
  double value = 0;
  double margin = 0;     ///< Only for an expectation: 0.015 is 1.5%.
  std::string comments;  ///< The lines that start with "#" between it and the row before.
};

struct Counts {
  std::string file;
  /// How the counts were taken, from the lines "# counter: ...", "# toolchain: ..." and "# python: ...". Counts are
  /// comparable only if these are equal.
  std::map<std::string, std::string> conditions;
  std::vector<Count> rows;
  std::string last_comments;

  const Count* find(const Count& like) const;
};

enum class Role : uint8_t { kResults, kExpectations };

/// Accepts the variants of CSV that spreadsheets write. An Error names the file and the line.
Counts read_counts(std::string_view text, const std::string& file, Role role);

/// Puts an empty line between rows, so that changes to neighbouring rows merge without a conflict.
std::string write_expectations(const Counts& counts);
std::string write_results(const Counts& counts);

/// Formats a number with all its digits, and no exponent.
std::string number_text(double value);

}  // namespace fusee::gate
