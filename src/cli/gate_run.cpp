// `fusee gate run`, `count` and `suite`: count the instructions that compiling each benchmark takes.
#include <algorithm>
#include <future>
#include <optional>
#include <set>

#include "api/compiler/load.h"
#include "cli/commands.h"
#include "cli/process.h"
#include "cli/progress_monitor.h"
#include "cli/python_model.h"
#include "support/files.h"
#include "tools/gate/meter.h"
#include "tools/gate/suite.h"

namespace fusee::cli {
namespace {

namespace fs = std::filesystem;

/// The files that a counting process leaves in its folder. python/fusee/_tools/count.py uses the same names.
constexpr const char* kPhasesFile = "phases.csv";
constexpr const char* kInterpreterFile = "interpreter";
/// Hardware counts include some interrupts, so the least of several runs is taken.
constexpr int kPerfRuns = 5;

struct Job {
  std::string name;
  std::string model;                         ///< The user's model, or empty for a built-in benchmark.
  const gate::Benchmark* builtin = nullptr;  ///< Null for a user's model.
};

Job read_job(const std::string& argument) {
  const size_t equals = argument.find('=');
  if (equals == std::string::npos) {
    std::string names;
    for (const gate::Benchmark& benchmark : gate::suite()) {
      if (benchmark.name == argument) return {argument, "", &benchmark};
      names += fmt::format("{}, ", benchmark.name);
    }
    fail("there is no benchmark '{}'; give one of {}or NAME=MODEL", argument, names);
  }
  Job job{argument.substr(0, equals), argument.substr(equals + 1)};
  const auto unfit = [](unsigned char c) { return c < ' ' || c == '/'; };
  require(!job.name.empty() && !job.model.empty(), "expected NAME=MODEL, but got '{}'", argument);
  require(std::ranges::none_of(job.name, unfit) && job.name.front() != ' ' && job.name.back() != ' ',
          "the name '{}' has a '/', a control character or a space at an end", job.name);
  return job;
}

std::vector<Job> read_jobs(const GateRunRequest& request) {
  std::vector<Job> jobs;
  std::set<std::string> names;
  for (const std::string& argument : request.benchmarks) {
    const Job& job = jobs.emplace_back(read_job(argument));
    require(names.insert(job.name).second, "the name {} is given twice", job.name);
  }
  if (jobs.empty()) {
    for (const gate::Benchmark& benchmark : gate::suite())
      jobs.push_back({std::string(benchmark.name), "", &benchmark});
  }
  const bool flags = !request.inputs.empty() || !request.shapes.empty() || !request.options.empty();
  require(!flags || std::ranges::count(jobs, nullptr, &Job::builtin) > 0,
          "--input, --shape and --freeze need a NAME=MODEL");
  require(request.backend == "fusee" || std::ranges::any_of(jobs, is_python_model, &Job::model),
          "--backend needs a NAME=file.py:function");
  require(request.backend == "fusee" || request.backend == "fusee-jit" || request.options.empty(),
          "--freeze is an option of the back end fusee");
  return jobs;
}

std::string choose_counter(const std::string& wanted, std::ostream& err) {
  const std::string problem = wanted == gate::kCallgrind ? "" : gate::perf_problem();
  require(wanted != gate::kPerf || problem.empty(), "{}; use --counter callgrind", problem);
  const std::string_view counter = wanted == gate::kCallgrind || !problem.empty() ? gate::kCallgrind : gate::kPerf;
  print(err, "counter", problem.empty() ? std::string(counter) : fmt::format("{} ({})", counter, problem));
  return std::string(counter);
}

/// The environment of a counting process: one thread, no tuning, no cache and none of the caller's FUSEE_ variables.
Environment counting_environment(const fs::path& folder) {
  Environment environment = own_environment();
  std::erase_if(environment, [](const auto& entry) { return entry.first.starts_with("FUSEE_"); });
  for (const char* name : {"FUSEE_THREADS", "OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS",
                           "TORCHINDUCTOR_COMPILE_THREADS"}) {
    environment[name] = "1";
  }
  environment["FUSEE_EFFORT"] = "none";
  environment["FUSEE_CACHE_MEGABYTES"] = "0";
  environment["PYTHONHASHSEED"] = "0";
  environment["TORCHINDUCTOR_CACHE_DIR"] = folder / "inductor";
  return environment;
}

class Runner {
 public:
  Runner(const GateRunRequest& request, std::string counter) : request_(request), counter_(std::move(counter)) {}

  gate::Counts phases_of(const Job& job) const {
    const std::string python = is_python_model(job.model) ? rehearse(job) : "";
    std::optional<gate::Counts> least;
    for (int run = 0; run < (counter_ == gate::kPerf ? kPerfRuns : 1); ++run) {
      const TemporaryFolder folder;
      std::vector<std::string> command =
          python.empty() ? file_command(job, folder.path()) : python_command(job, python);
      command.push_back("--counter=" + counter_);
      if (job.builtin || run > 0 || !python.empty()) command.emplace_back("--quiet");
      if (counter_ == gate::kCallgrind) {
        const std::vector<std::string> callgrind = gate::callgrind_command(folder.path());
        command.insert(command.begin(), callgrind.begin(), callgrind.end());
      }
      gate::Counts phases =
          gate::read_counts(result_of(command, folder.path(), kPhasesFile), kPhasesFile, gate::Role::kResults);
      if (!least || gate::total_of(phases) < gate::total_of(*least)) least = std::move(phases);
    }
    return *least;
  }

 private:
  std::vector<std::string> file_command(const Job& job, const fs::path& folder) const {
    const std::string model = job.builtin ? (folder / "model.fir").string() : job.model;
    if (job.builtin) write_file(model, job.builtin->text(1));
    std::vector<std::string> command{find_own_file(request_.program), "gate", "count", "--model=" + model};
    if (!job.builtin) add_model_flags(request_, command);
    return command;
  }

  std::vector<std::string> python_command(const Job& job, const std::string& python) const {
    std::vector<std::string> command = module_command(python, "fusee._tools.count");
    command.insert(command.end(), {"--model=" + job.model, "--backend=" + request_.backend});
    add_model_flags(request_, command);
    return command;
  }

  /// Runs a Python model once without counting, which finds mistakes quickly and writes Python's bytecode files.
  /// Returns the real interpreter's path, since callgrind would not follow a wrapper script into it.
  std::string rehearse(const Job& job) const {
    const TemporaryFolder folder;
    return result_of(python_command(job, find_python(request_.program)), folder.path(), kInterpreterFile);
  }

  static std::string result_of(std::vector<std::string> command, const fs::path& folder, const char* file) {
    command.push_back("--folder=" + folder.string());
    const int code = run_process(command, counting_environment(folder));
    require(code == 0, "its process ended with code {}", code);
    return read_file(folder / file);
  }

  const GateRunRequest& request_;
  std::string counter_;
};

}  // namespace

void run_gate(const GateRunRequest& request, std::ostream& out, std::ostream& err) {
  parse_options(request.options);
  const std::vector<Job> jobs = read_jobs(request);
  std::vector<std::string> sources;
  for (const Job& job : jobs) {
    const std::vector<std::string> files = files_of({job.model, request.inputs});
    sources.insert(sources.end(), files.begin(), files.end());
  }
  if (!request.output.empty()) require_writable(request.output, sources);

  gate::Counts results{.conditions = {{"counter", choose_counter(request.counter, err)}}};
  const auto write_results = [&] {
    if (!request.output.empty()) return write_file(request.output, gate::write_results(results));
    out << gate::write_results(results);
  };
  const Runner runner(request, results.conditions["counter"]);
  std::string failed;
  for (const Job& job : jobs) {
    try {
      const gate::Counts phases = runner.phases_of(job);
      gate::add_benchmark(results, job.name, phases);
      print(err, "counted", fmt::format("{}: {:.1f} million instructions", job.name, gate::total_of(phases) / 1e6));
    } catch (const Error& error) {
      print(err, "failed", fmt::format("{}: {}", job.name, error.what()));
      failed += (failed.empty() ? "" : ", ") + job.name;
    } catch (const Interrupted&) {
      write_results();
      throw;
    }
  }
  write_results();
  require(failed.empty(), "there is no count for {}", failed);
}

void count_compile(const CountRequest& request, std::ostream& out) {
  Model model(request);
  if (!request.quiet) model.describe(out);
  model.settings.target = Target::of(Isa::kAvx2);
  const Example example = model.example();
  gate::Meter meter(gate::make_counter(request.counter, request.folder));
  // Compile on a new thread, for a fresh heap and stack. On the main thread, the length of a file's path can change a
  // phase's count by over 1%.
  std::future<gate::Counts> phases = std::async(std::launch::async, [&] {
    meter.start();
    const std::unique_ptr<const Source> source = api::open_source(model.file, request.model);
    const Imported imported = source->import(example);
    const Compilation compilation(imported.module, model.settings);
    return meter.stop();
  });
  write_file(fs::path(request.folder) / kPhasesFile, gate::write_results(phases.get()));
}

void write_suite(const SuiteRequest& request, std::ostream& out) {
  make_folder(request.folder);
  for (const gate::Benchmark& benchmark : gate::suite()) {
    const fs::path path = fs::path(request.folder) / fmt::format("{}.fir", benchmark.name);
    write_file(path, benchmark.text(request.scale));
    print(out, "wrote", path.string());
  }
}

}  // namespace fusee::cli
