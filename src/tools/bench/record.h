// Parses benchmark results. A record is one line of a results file, in PyTorch/XLA's format.
// docs/reference/benchmarks.md lists the fields.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace fusee::bench {

inline constexpr int kResultsVersion = 1;

/// Identifies an experiment. Numbers are held as text, and an axis that was not set is empty.
struct Key {
  std::string suite;
  std::string model;
  std::string accelerator;
  std::string backend;
  std::string test;
  std::string batch_size;
  std::string shape;
  std::string threads;
  std::string prompt_tokens;
  std::string reply_tokens;

  /// Whether the test is a part of text generation.
  bool generates() const { return test == "prompt" || test == "reply"; }
  auto operator<=>(const Key&) const = default;
};

/// "bert_base, inductor, eval, batch 8"
std::string describe(const Key& key);

/// The fields of a record that reports and resuming need.
struct Record {
  Key key;
  std::string accelerator_model;
  double timestamp = 0;
  /// In seconds, one for each repeat. Empty after a failure.
  std::vector<double> total_time;
  std::vector<double> per_iter_time;
  bool wrong = false;
  bool from_xla = false;
  /// The matrix's fingerprint, which the partitions of one run share.
  std::string matrix;
  int partition = 0;

  bool good() const { return !wrong && !total_time.empty(); }
};

/// Throws an Error that says what is wrong with the line.
Record parse_record(std::string_view line);

struct Results {
  std::vector<Record> records;
  std::vector<std::string_view> lines;  ///< One for each record.
  /// The number of the last line, if that line is incomplete, as after a crash during the write.
  std::optional<size_t> torn_line;
};

/// Accepts byte-order marks, CRLF and blank lines. Throws an Error that names any invalid line, except a torn last one.
Results parse_results(std::string_view text, const std::string& path);

}  // namespace fusee::bench
