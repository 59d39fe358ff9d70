// `fusee trace gaps` and `fusee gate check`, the subcommands that pass or fail a file.
#include <array>

#include "cli/commands.h"
#include "support/error.h"
#include "support/files.h"
#include "tools/gate/check.h"
#include "tools/trace/gaps.h"

namespace fusee::cli {
namespace {

namespace fs = std::filesystem;

/// TORCH_TRACE names a folder, in which each process writes a log.
fs::path trace_file(const fs::path& path) {
  std::error_code ignored;
  if (!fs::is_directory(path, ignored)) return path;
  std::vector<fs::path> logs;
  for (const fs::directory_entry& entry : fs::directory_iterator(path, ignored)) {
    if (entry.path().string().ends_with(".log") || entry.path().string().ends_with(".log.gz"))
      logs.push_back(entry.path());
  }
  require(logs.size() == 1, "{} is a folder with {}; name one trace", path.string(), count_text(logs.size(), "log"));
  return logs[0];
}

gate::Counts read_counts(const std::string& file, gate::Role role) {
  return gate::read_counts(read_file(file), file, role);
}

}  // namespace

bool check_gaps(const GapsRequest& request, std::ostream& out, std::ostream& err) {
  require(request.max_percent >= 0 && request.max_percent <= 100, "--max-percent must be from 0 to 100");
  const fs::path file = trace_file(request.file);
  const std::string bytes = read_file(file);
  trace::Recording recording;
  try {
    recording = trace::read_trace(bytes);
  } catch (const Error& error) {
    fail("{}: {}", file.string(), report::printable(error.what()));
  }
  if (recording.cut_short) err << "fusee: warning: the trace is cut short\n";
  if (recording.unclosed > 0) {
    err << fmt::format("fusee: warning: {} never ended, and the trace's end is used\n",
                       count_text(recording.unclosed, "span"));
  }
  const trace::Accounts accounts = trace::account(recording.spans);
  out << report::to_text(trace::tables_of(accounts));
  if (accounts.gap_percent() <= request.max_percent) return true;
  err << fmt::format("fusee: the gaps are more than {}%\n", request.max_percent);
  return false;
}

bool check_gate(const GateRequest& request, std::ostream& out) {
  std::error_code ignored;
  if (!request.new_expected.empty()) require_writable(request.new_expected, std::array{request.results, request.base});
  if (!request.markdown.empty())
    require_writable(request.markdown,
                     std::array{request.expected, request.results, request.base, request.new_expected});
  const bool starts = request.update && !fs::exists(request.expected, ignored);
  const gate::Counts expected = starts ? gate::Counts() : read_counts(request.expected, gate::Role::kExpectations);
  const gate::Counts results = read_counts(request.results, gate::Role::kResults);
  // A file that was emptied by mistake would let every result pass.
  require(request.update || !expected.rows.empty(), "{} has no row; --update fills it from the results",
          request.expected);
  require(!request.update || !results.rows.empty(), "{} has no row", request.results);
  const std::optional<gate::Counts> base =
      request.base.empty() ? std::nullopt : std::optional(read_counts(request.base, gate::Role::kResults));
  require(!base || !base->rows.empty(), "{} has no row", request.base);

  const bool renews = request.update || !request.new_expected.empty();
  const gate::Counts renewed = renews ? gate::updated(expected, results, request.update) : expected;
  const gate::Check check = gate::check(request.update ? renewed : expected, results, base ? &*base : nullptr);
  if (request.update) {
    write_file(request.expected, gate::write_expectations(renewed));
    print(out, "updated", request.expected);
  }
  if (!request.new_expected.empty()) write_file(request.new_expected, gate::write_expectations(renewed));
  if (!request.markdown.empty()) write_file(request.markdown, gate::to_markdown(check));
  out << gate::to_text(check);
  return check.passed();
}

}  // namespace fusee::cli
