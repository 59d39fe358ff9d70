#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

// A line of a results file, in PyTorch/XLA's format. docs/benchmarks.md lists the fields.
namespace fusee::bench {

inline constexpr int kResultsVersion = 1;

/// What tells one experiment from another. Numbers are text, and an axis that was not set is empty.
struct Key {
  std::string suite;
  std::string model;
  std::string accelerator;
  std::string backend;
  std::string test;
  std::string batch_size;
  std::string shape;
  std::string threads;

  auto operator<=>(const Key&) const = default;
};

/// "bert_base, inductor, eval, batch 8"
std::string describe(const Key& key);

/// As much of a record as reports and resuming need.
struct Record {
  Key key;
  std::string accelerator_model;
  double timestamp = 0;
  /// In seconds, one for each repeat. Empty after a failure.
  std::vector<double> total_time;
  std::vector<double> per_iter_time;
  bool wrong = false;
  bool from_xla = false;
  /// The partitions of one run have the same matrix.
  std::string matrix;
  int partition = 0;

  bool good() const { return !wrong && !total_time.empty(); }
};

/// Throws an Error that says what is wrong with it.
Record parse_record(std::string_view line);

struct Results {
  std::vector<Record> records;
  std::vector<std::string_view> lines;  ///< One for each record.
  /// The last line, if it was cut short, as by a crash while it was written.
  std::optional<size_t> torn_line;
};

/// Takes a byte-order mark, CRLF and blank lines. Throws an Error that names any broken line but a torn one.
Results parse_results(std::string_view text, const std::string& path);

}  // namespace fusee::bench
