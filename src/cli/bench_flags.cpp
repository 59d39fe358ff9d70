// The command-line flags of `fusee bench`.
#include <fmt/core.h>

#include <CLI/CLI.hpp>

#include "cli/bench.h"
#include "tools/report/text.h"

namespace fusee::cli {
namespace {

std::string test_name(const std::string& name) {
  return name == "inference" ? "eval" : name == "training" ? "train" : name;
}

CLI::Validator positive_count() { return CLI::Range(1, 1'000'000'000).description(""); }

CLI::Validator token_count() { return CLI::Range(1, 1'000'000).description(""); }

CLI::Validator known_test() { return CLI::IsMember({"eval", "train", "prompt", "reply"}); }

CLI::Validator at_least(double least) {
  const auto check = [least](const std::string& text) {
    const std::optional<double> value = report::parse_number<double>(text);
    const bool valid = value && *value >= least && *value <= 1e11;
    return valid ? "" : fmt::format("{} is not a number from {:g} to 1e11", text, least);
  };
  return {check, ""};
}

void define_axes(CLI::App& command, bench::Axes& axes) {
  const auto axis = [&](const char* flags, auto& values, const char* type, const char* help) {
    return command.add_option(flags, values, help)
        ->type_name(type)
        ->allow_extra_args(false)
        ->group("Axes, which may repeat");
  };
  axis("--suite-name", axes.suites, "SUITE",
       "dummy (one tiny model) or standard (real architectures, with seeded weights)");
  axis("-k,--filter", axes.filters, "REGEX", "Only the models in whose name this is found");
  axis("-x,--exclude", axes.excludes, "REGEX", "Not the models in whose name this is found");
  axis("--accelerator", axes.accelerators, "", "The default is cpu")->check(CLI::IsMember({"cpu", "cuda"}));
  axis("--engine,--dynamo", axes.engines, "NAME[:OPTIONS]",
       "eager (or None), a torch.compile back end, fusee-jit, onnxruntime, openvino or fusee-onnx; the default is "
       "eager and fusee")
      ->transform([](const std::string& name) { return name == "None" ? "eager" : name; });
  axis("--test", axes.tests, "",
       "Also inference and training; the default is eval, or prompt and reply if either has a length")
      ->transform(test_name)
      ->check(known_test());
  axis("--prompt-tokens", axes.prompt_tokens, "N", "The length of a decoder's prompt; the default is 256")
      ->check(token_count());
  axis("--reply-tokens", axes.reply_tokens, "N", "The length of its reply; the default is 32")->check(token_count());
  axis("--batch-size", axes.batch_sizes, "N", "The first axis of each input")->check(positive_count());
  axis("--shape", axes.shapes, "NAME=1x128", "The shape of an input; join several with +");
  axis("--threads", axes.threads, "N", "The default is all the CPUs")->check(CLI::Range(1, 1024).description(""));
}

void define_run(CLI::App& parent, BenchRequest& run) {
  CLI::App& command = *parent.add_subcommand("run", "Time each model with each engine, and verify the results");
  command.add_option("MODEL", run.models, "A model file, or file.py:function")->type_name("");
  define_axes(command, run.axes);
  bench::Method& method = run.method;
  command.add_option("--repeat", method.repeat, "Samples; reports leave out the first three")
      ->check(positive_count())
      ->capture_default_str();
  command
      .add_option("--iterations-per-run", method.iterations,
                  "Calls in each sample, or auto for a quarter of a second of them")
      ->transform([](std::string text) {
        if (text == "auto") return std::string("0");
        if (!positive_count()(text).empty())
          throw CLI::ValidationError(text + " is neither a positive number nor auto");
        return text;
      })
      ->capture_default_str();
  command.add_option("--subprocess-timeout", method.timeout_seconds, "Seconds that an experiment may run for")
      ->check(at_least(0.001))
      ->capture_default_str();
  command.add_option("--tolerance", method.tolerance, "The largest error, as a share of the largest result")
      ->check(at_least(0));
  command.add_flag("--keep-cache", method.keep_cache, "Let the engines use their usual caches, and not empty ones");
  command.add_option("--output-dirname", run.folder, "The folder of the results")->capture_default_str();
  command.add_option("--output-basename", run.basename, "Their file")->capture_default_str();
  command.add_option("--timestamp", run.timestamp, "Of the records, in seconds since 1970")->check(at_least(0));
  command.add_flag("--no-resume", run.no_resume, "Start again, and keep the old results under another name");
  command.add_flag("--dry-run", run.dry_run, "Print a command for each experiment, and run none");
  CLI::Option* total =
      command.add_option("--total-partitions", run.total_partitions, "Split the run into so many parts")
          ->check(positive_count());
  CLI::Option* id = command.add_option("--partition-id", run.partition_id, "The part to run here, from 0");
  CLI::Option* launcher =
      command.add_option("--launcher", run.launcher, "A command that starts each job, such as 'srun -c 8'")
          ->excludes(total, id);
  command.add_option("--jobs", run.jobs, "How many jobs the launcher starts at once")
      ->check(CLI::Range(1, 10'000).description(""))
      ->needs(launcher);
}

void define_report(CLI::App& parent, BenchReportRequest& report) {
  CLI::App& command = *parent.add_subcommand("report", "Compare engines, or runs, from their results");
  bench::Selection& selection = report.selection;
  const auto choice = [&](const char* flag, bool& chosen, const std::string& usual, const std::string& other,
                          const char* help) {
    command
        .add_option_function<std::string>(
            flag, [&chosen, other](const std::string& value) { chosen = value == other; }, help)
        ->check(CLI::IsMember({usual, other}))
        ->default_str(usual);
  };
  command.add_option("FILE", report.files, "Results, also those of PyTorch/XLA")->required()->type_name("");
  command.add_option("--report", report.style.report)
      ->check(CLI::IsMember({"latest", "latest_grouped", "speedup", "histogram"}))
      ->capture_default_str();
  command.add_option("--format", report.style.format)
      ->check(CLI::IsMember({"tab", "csv", "md", "svg", "html"}))
      ->capture_default_str();
  choice("--metric", selection.compile_time, "exec", "compile", "Run time or compile time");
  choice("--baseline", selection.latest_baseline, "oldest", "latest", "Which result of the first back end");
  command.add_option("--backends", selection.backends, "The first is the baseline; end the list with -- before files");
  command.add_option("--accelerator", selection.accelerator, "cpu, cuda, or a part of the device's name");
  command.add_option("--test", selection.test, "Also inference and training")
      ->transform(test_name)
      ->check(known_test())
      ->capture_default_str();
  command
      .add_option("--fail-on-regression", report.regression_percent,
                  "Exit 1 if a result is so many percent slower than before, beyond noise")
      ->type_name("P")
      ->check(at_least(0));
}

}  // namespace

CLI::App& define_bench(CLI::App& app, BenchRequest& run, BenchReportRequest& report, std::string& job) {
  CLI::App& bench = *app.add_subcommand("bench", "Compare engines on models")->require_subcommand(1);
  define_run(bench, run);
  define_report(bench, report);
  bench.add_subcommand("worker")->group("")->add_option("JOB", job)->required();
  return bench;
}

}  // namespace fusee::cli
