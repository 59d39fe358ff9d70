#pragma once

#include <map>
#include <string>
#include <string_view>
#include <vector>

// Files of results and of expectations, in the CSV form of PyTorch's compile-time gate.
namespace fusee::gate {

/// A phase gets a row, "benchmark/phase", only above this share of its benchmark.
inline constexpr double kLeastPhase = 0.01;

struct Count {
  std::string name;
  std::string metric;
  double value = 0;
  double margin = 0;     ///< Of an expectation: 0.015 is 1.5%.
  std::string comments;  ///< The lines that start with "#" between it and the row before.
};

struct Counts {
  std::string file;
  /// From the lines "# counter: ...", "# toolchain: ..." and "# python: ...". Counts compare only where these are
  /// equal.
  std::map<std::string, std::string> conditions;
  std::vector<Count> rows;
  std::string last_comments;

  const Count* find(const Count& like) const;
};

enum class Role : uint8_t { kResults, kExpectations };

/// Reads the file as a spreadsheet may have saved it. An Error names the file and the line.
Counts read_counts(std::string_view text, const std::string& file, Role role);

/// With an empty line between rows, which keeps changes to neighbours from conflicting in a merge.
std::string write_expectations(const Counts& counts);
std::string write_results(const Counts& counts);

/// With all its digits, and no exponent.
std::string number_text(double value);

}  // namespace fusee::gate
