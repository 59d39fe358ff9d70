// `fusee bench run`: expands the matrix of experiments, and runs the unfinished ones here or through a launcher.
#include <algorithm>
#include <chrono>
#include <list>
#include <set>

#include "cli/bench.h"
#include "cli/model.h"
#include "cli/python_model.h"
#include "support/files.h"
#include "tools/bench/child.h"
#include "tools/bench/results_file.h"
#include "tools/bench/words.h"
#include "tools/report/progress_bar.h"
#include "tools/report/table.h"

namespace fusee::cli {
namespace {

namespace fs = std::filesystem;
using bench::Key;
using Words = std::vector<std::string>;

/// The command that runs only the experiment `key`, and writes to the same results file.
Words command_for(const Key& key, const BenchRequest& request) {
  Words words{request.arguments[0], "bench", "run"};
  const auto add = [&](std::string_view flag, const std::string& value) {
    if (!value.empty()) words.push_back(fmt::format("--{}={}", flag, value));
  };
  const bool own = key.suite != bench::kFiles && key.suite != bench::kFunctions;
  add("suite-name", own ? key.suite : "");
  add("filter", own ? "^" + key.model + "$" : "");
  add("accelerator", key.accelerator);
  add("engine", key.backend);
  add("test", key.test);
  add("prompt-tokens", key.prompt_tokens);
  add("reply-tokens", key.reply_tokens);
  add("batch-size", key.batch_size);
  add("shape", key.shape);
  add("threads", key.threads);
  const bench::Method& method = request.method;
  add("repeat", std::to_string(method.repeat));
  add("iterations-per-run", method.iterations == 0 ? "auto" : std::to_string(method.iterations));
  add("subprocess-timeout",
      method.timeout_seconds == bench::Method().timeout_seconds ? "" : fmt::format("{}", method.timeout_seconds));
  add("tolerance", method.tolerance ? fmt::format("{}", *method.tolerance) : "");
  add("timestamp", request.timestamp ? fmt::format("{}", *request.timestamp) : "");
  add("output-dirname", request.folder);
  add("output-basename", request.basename);
  if (method.keep_cache) words.emplace_back("--keep-cache");
  if (!own && key.model.starts_with('-')) words.emplace_back("--");
  if (!own) words.push_back(key.model);
  return words;
}

/// The user's command, rewritten to run partition `id` through the launcher.
Words job_command(const BenchRequest& request, int id, std::optional<double> timestamp) {
  Words words = bench::split_words(request.launcher.value_or(""));
  const std::string& program = request.arguments[0];
  words.push_back(program.find('/') == std::string::npos ? program : fs::absolute(program).string());
  words.insert(words.end(), {"bench", "run", fmt::format("--total-partitions={}", request.jobs.value_or(1)),
                             fmt::format("--partition-id={}", id)});
  if (timestamp) words.push_back(fmt::format("--timestamp={}", *timestamp));
  bool flags = true;
  for (auto word = request.arguments.begin() + 3; word < request.arguments.end(); ++word) {
    flags = flags && *word != "--";
    const std::string name = word->substr(0, word->find('='));
    const bool valued = name == "--launcher" || name == "--jobs" || name == "--timestamp";
    if (!flags || !(valued || name == "--no-resume" || name == "--dry-run")) {
      words.push_back(*word);
    } else if (valued && name == *word) {
      ++word;
    }
  }
  return words;
}

void describe(const bench::Matrix& matrix, std::ostream& out) {
  out << fmt::format("Number of selected experiment configs: {}\nNumber of selected model configs: {}\n",
                     matrix.experiment_configs, matrix.model_configs);
  for (const auto& [key, reason] : matrix.left_out)
    out << report::printable(fmt::format("# Left out: {}: {}", bench::describe(key), reason)) << '\n';
}

std::string time_text(double seconds) {
  if (seconds >= 90) return fmt::format("{:.0f} min", seconds / 60);
  return seconds >= 1 ? report::figure(seconds) + " s" : report::figure(seconds * 1e3) + " ms";
}

/// Runs the groups, and appends each outcome to the file. Returns how many failed.
size_t run_groups(const std::vector<bench::Group>& groups, const bench::Method& method, const fs::path& path,
                  std::ostream& out) {
  size_t total = 0;
  for (const bench::Group& group : groups) total += group.size();
  size_t done = 0;
  size_t failed = 0;
  std::string left;
  const Stopwatch elapsed;
  std::optional<report::ProgressBar> bar;
  const auto progress = [&](const Key& key, std::string_view stage) {
    if (!bar) bar.emplace();
    bar->show(static_cast<double>(done) / static_cast<double>(total),
              report::printable(fmt::format("{}{}: {}", left, bench::describe(key), stage)));
  };
  const auto finished = [&](const bench::Outcome& outcome) {
    bench::append(path, outcome.line);
    failed += outcome.error.empty() ? 0 : 1;
    const std::string speed = outcome.tokens_per_second ? report::figure(*outcome.tokens_per_second) + " tokens/s"
                                                        : time_text(outcome.median_seconds);
    const std::string result = outcome.error.empty()
                                   ? fmt::format("{}, first call {}{}", speed, time_text(outcome.first_call_seconds),
                                                 outcome.verified ? "" : ", not verified")
                                   : "FAILED: " + outcome.error;
    bar.reset();
    std::string line = fmt::format("[{}/{}] {}: {}", ++done, total, bench::describe(outcome.key), result);
    std::ranges::replace(line, '\n', ' ');
    out << report::printable(line) + "\n" << std::flush;
  };
  for (const bench::Group& group : groups) {
    bench::run_group(group, method, progress, finished);
    if (done == total) break;
    left = fmt::format("about {} left, ",
                       time_text(elapsed.seconds() * static_cast<double>(total - done) / static_cast<double>(done)));
    out << fmt::format("{} to go, with {}\n", count_text(total - done, "experiment"), left.substr(0, left.size() - 2))
        << std::flush;
  }
  return failed;
}

/// Starts one job for each partition through the launcher. Returns whether they all exited with 0.
bool run_jobs(const BenchRequest& request, std::ostream& out) {
  std::list<bench::Child> jobs;
  out.flush();
  for (int id = 0; id < request.jobs.value_or(1); ++id)
    jobs.emplace_back(bench::Child::Setup{job_command(request, id, request.method.timestamp)});
  bool passed = true;
  int id = 0;
  for (const bench::Child& job : jobs) {
    if (const int code = job.wait(); code != 0) {
      out << fmt::format("job {} ended with {}\n", id, code);
      passed = false;
    }
    ++id;
  }
  return passed;
}

/// The groups without the experiments that have a good record.
std::vector<bench::Group> unfinished(std::vector<bench::Group> groups, const std::vector<bench::Record>& records) {
  std::set<Key> done;
  for (const bench::Record& record : records) {
    if (record.good()) done.insert(record.key);
  }
  for (bench::Group& group : groups) std::erase_if(group, [&](const Key& key) { return done.contains(key); });
  std::erase_if(groups, [](const bench::Group& group) { return group.empty(); });
  return groups;
}

std::set<Key> keys_of(const std::vector<bench::Group>& groups) {
  std::set<Key> keys;
  for (const bench::Group& group : groups) keys.insert(group.begin(), group.end());
  return keys;
}

}  // namespace

bool run_bench(BenchRequest request, std::ostream& out) {
  for (const std::string& model : request.models)
    request.axes.models.push_back({std::string(is_python_model(model) ? bench::kFunctions : bench::kFiles), model});
  const bench::Matrix matrix = bench::expand(request.axes);
  bench::Method& method = request.method;
  if (!request.launcher) method.partition = bench::Partition::find(request.total_partitions, request.partition_id);
  if (method.partition.total > 1) method.matrix = matrix.fingerprint();
  const std::vector<bench::Group> groups = method.partition.share_of(matrix);
  describe(matrix, out);
  if (request.dry_run) {
    for (const bench::Group& group : groups) {
      for (const Key& key : group) out << bench::shell_line(command_for(key, request)) << '\n';
    }
    for (int id = 0; request.launcher && id < request.jobs.value_or(1); ++id)
      out << report::printable(
                 fmt::format("# Job {}: {}", id, bench::shell_line(job_command(request, id, request.timestamp))))
          << '\n';
    return true;
  }
  require(!matrix.groups.empty(), "every combination is left out");

  const fs::path path = fs::path(request.folder) / request.basename;
  make_folder(request.folder);
  require_writable(path, request.models);
  const std::set<Key> own = keys_of(groups);
  if (request.no_resume) {
    const auto old = method.partition.total == 1
                         ? bench::set_aside(path)
                         : bench::set_aside(path, [&](const Key& key) { return own.contains(key); });
    if (old) out << fmt::format("The earlier results are now in {}\n", old->string());
  }
  const std::vector<bench::Record> earlier = bench::resume(path);
  const double now = std::chrono::duration<double>(std::chrono::system_clock::now().time_since_epoch()).count();
  // A resumed run keeps its timestamp. With --no-resume, the records that remain may be old ones that other partitions
  // have not yet set aside.
  method.timestamp = request.timestamp.value_or(earlier.empty() || request.no_resume ? now : earlier.back().timestamp);
  const std::vector<bench::Group> open = unfinished(groups, earlier);
  if (const size_t skipped = own.size() - keys_of(open).size(); skipped > 0)
    out << fmt::format("Skipping {}, done already; --no-resume starts again\n", count_text(skipped, "experiment"));
  if (request.launcher) {
    const bool passed = open.empty() || run_jobs(request, out);
    const size_t missing = keys_of(unfinished(open, bench::resume(path))).size();
    if (missing > 0)
      out << fmt::format("The jobs have ended, but {} has no good record for {}\n", path.string(),
                         count_text(missing, "experiment"));
    return passed && missing == 0;
  }

  const std::string& program = request.arguments[0];
  method.fusee_version = FUSEE_VERSION;
  method.native_worker = {program, "bench", "worker"};
  method.python_worker = module_command(find_python(program), "fusee._tools.bench");
  out.flush();
  const size_t failed = run_groups(open, method, path, out);
  out << fmt::format("{}{}\n", failed == 0 ? "" : count_text(failed, "experiment") + " failed. ",
                     "The results are in " + path.string());
  return failed == 0;
}

}  // namespace fusee::cli
