#include "cli/command_line.h"

#include <CLI/CLI.hpp>

#include "cli/bench.h"
#include "cli/commands.h"
#include "cli/progress_monitor.h"
#include "support/error.h"
#include "support/options.h"

namespace fusee::cli {
namespace {

using GivenOptions = std::vector<std::pair<std::string, std::string>>;

void define_option(CLI::App& command, const OptionInfo& option, GivenOptions& given) {
  std::string flags = fmt::format("--{}", option.name);
  std::ranges::replace(flags, '_', '-');
  if (option.name.find('_') != std::string_view::npos) flags += fmt::format(",--{}", option.name);
  // --shape gives the shape of a made-up input, and leaves its sizes open.
  if (option.name == "shape") flags = "--fixed-shape";
  const auto keep = [&](const std::string& value) { given.emplace_back(option.name, value); };
  command.add_option_function<std::string>(flags, keep, fmt::format("{} ({})", option.help, option.values))
      ->type_name("VALUE");
}

const OptionInfo& option_named(std::string_view name) {
  return *std::ranges::find(option_table(), name, &OptionInfo::name);
}

void define_inputs(CLI::App& command, ModelRequest& request) {
  command.add_option("--input", request.inputs, "An input's values; those not given are made up")
      ->type_name("NAME=FILE.npy")
      ->allow_extra_args(false);
  command.add_option("--shape", request.shapes, "The shape of a made-up input, which sets the symbolic sizes in it")
      ->type_name("NAME=1x128")
      ->allow_extra_args(false);
}

void define_model(CLI::App& command, const std::string& forms, ModelRequest& request) {
  command.add_option("MODEL", request.model, forms)->required()->type_name("");
  define_inputs(command, request);
  for (const OptionInfo& option : option_table()) define_option(command, option, request.options);
}

void define_run(CLI::App& app, RunRequest& request) {
  CLI::App& command = *app.add_subcommand("run", "Compile a graph, run it and time it");
  command.add_option("--output", request.output, "Write each output to DIR/NAME.npy")->type_name("DIR");
  define_model(command, "An .onnx, .pt2, .fir or .fusee file", request);
}

void define_compile(CLI::App& app, CompileRequest& request) {
  CLI::App& command = *app.add_subcommand("compile", "Write a model's code and weights to one file, for the runtime");
  command.add_option("-o,--output", request.output, "The file to write")->required()->type_name("OUT.fusee");
  define_model(command, "An .onnx, .pt2 or .fir file", request);
  command.get_option("--isa")->trigger_on_parse();  // So that it may repeat.
}

void define_inspections(CLI::App& app, InspectRequest& request) {
  CLI::App* kernels = app.add_subcommand("kernels", "Time each kernel of a model");
  CLI::App* fusions = app.add_subcommand("fusions", "Time each fusion of a model against its parts");
  CLI::App* report = app.add_subcommand("report", "Write a page on a model's compile, kernels, fusions and memory");
  report->add_option("-o,--output", request.page, "The page to write")->required()->type_name("OUT.html");
  for (CLI::App* command : {kernels, report}) {
    command->add_flag("-c,--all-configs", request.all_configs, "Search each kernel's configs, and list them all");
  }
  for (CLI::App* command : {kernels, fusions}) {
    command->add_flag("--json", request.json, "Print JSON");
    command
        ->add_option("--filter", request.filter, "List only the rows with a name, op or module that this is found in")
        ->type_name("REGEX");
  }
  for (CLI::App* command : {kernels, fusions, report}) {
    define_model(*command,
                 "An .onnx, .pt2, .fir or .fusee file, or file.py:function for a function that returns (model, inputs)",
                 request);
  }
}

void define_cache(CLI::App& app, CacheRequest& request) {
  CLI::App& command = *app.add_subcommand("cache", "Show, clear, export or import the tuning results");
  command.require_subcommand(0, 1)->fallthrough();
  const OptionInfo& folder = option_named("cache_dir");
  const auto action = [&](const char* name, const char* help) {
    CLI::App* subcommand = command.add_subcommand(name, help)->callback([&request, name] { request.action = name; });
    define_option(*subcommand, folder, request.options);
    return subcommand;
  };
  define_option(command, folder, request.options);
  action("info", "Say where the results are, and count them");
  action("clear", "Remove all the results");
  action("export", "Write all the results to a file")->add_option("FILE,-o,--output", request.file)->required();
  action("import", "Add the results from an exported file")->add_option("FILE", request.file)->required();
}

void define_trace(CLI::App& app, GapsRequest& gaps) {
  CLI::App* command = app.add_subcommand("trace", "Examine a trace of a compile")
                          ->require_subcommand(1)
                          ->add_subcommand("gaps", "Find the time that no span accounts for");
  command->add_option("FILE", gaps.file, "A Chrome trace or a TORCH_TRACE log")->required();
  command->add_option("--max-percent", gaps.max_percent, "Exit 1 if more of the time is in gaps");
}

void define_gate_run(CLI::App& parent, GateRunRequest& run) {
  CLI::App& command = *parent.add_subcommand("run", "Count the instructions of each compile-time benchmark");
  command.add_option("BENCHMARK", run.benchmarks, "One of the suite's, or NAME=MODEL; with none, the whole suite")
      ->type_name("");
  command.add_option("-o,--output", run.output, "Write the results here, not to the standard output")
      ->type_name("RESULTS");
  command.add_option("--counter", run.counter, "Without it, perf where there are hardware counters")
      ->check(CLI::IsMember({"perf", "callgrind"}));
  command.add_option("--backend", run.backend, "The torch.compile back end, or fusee-jit, for each file.py:function")
      ->type_name("NAME");
  define_inputs(command, run);
  define_option(command, option_named("freeze"), run.options);
}

/// `gate run` starts this command, which is not for users.
void define_gate_count(CLI::App& parent, CountRequest& count) {
  CLI::App& command = *parent.add_subcommand("count")->group("");
  command.add_option("--model", count.model)->required();
  command.add_option("--counter", count.counter)->required();
  command.add_option("--folder", count.folder)->required();
  command.add_flag("--quiet", count.quiet);
  command.add_option("--option")
      ->multi_option_policy(CLI::MultiOptionPolicy::TakeAll)
      ->each([&](const std::string& option) {
        count.options.emplace_back(option.substr(0, option.find('=')), option.substr(option.find('=') + 1));
      });
  define_inputs(command, count);
}

void define_gate_suite(CLI::App& parent, SuiteRequest& suite) {
  CLI::App& command = *parent.add_subcommand("suite", "Write the suite's benchmarks as .fir files");
  command.add_option("DIR", suite.folder)->required()->type_name("");
  command.add_option("--scale", suite.scale, "So many times the calls, depth or ops")->check(CLI::Range(1, 1000));
}

void define_gate_check(CLI::App& parent, GateRequest& gate) {
  CLI::App* command = parent.add_subcommand("check", "Judge counts against their expectations");
  command->add_option("EXPECTED", gate.expected, "Rows of name,metric,value,margin")->required();
  command->add_option("RESULTS", gate.results, "Rows of name,metric,value")->required();
  command->add_option("NEW_EXPECTED", gate.new_expected, "Write the expectations here, with the new values");
  command->add_flag("--update", gate.update, "Put the new values and rows into EXPECTED");
  command->add_option("--base", gate.base, "Judge against these results of the parent commit")->type_name("RESULTS");
  command->add_option("--markdown", gate.markdown, "Write a summary for a pull request")->type_name("FILE");
}

/// Returns false if a check failed.
bool dispatch(std::span<const char* const> arguments, std::ostream& out, std::ostream& err) {
  CLI::App app("Fusee, a tensor compiler for CPUs and NVIDIA's GPUs", "fusee");
  app.set_version_flag("--version", "fusee " FUSEE_VERSION);
  app.require_subcommand(0, 1);
  RunRequest run_request;
  InspectRequest inspect_request;
  CacheRequest cache_request;
  GapsRequest gaps_request;
  GateRequest gate_request;
  GateRunRequest gate_run_request;
  SuiteRequest suite_request;
  CountRequest count_request;
  CompileRequest compile_request;
  BenchRequest bench_request{{arguments.begin(), arguments.end()}};
  BenchReportRequest bench_report_request;
  std::string bench_job;
  define_run(app, run_request);
  define_compile(app, compile_request);
  define_inspections(app, inspect_request);
  define_cache(app, cache_request);
  define_trace(app, gaps_request);
  CLI::App& gate = *app.add_subcommand("gate", "Guard compile time by counting instructions")->require_subcommand(1);
  define_gate_run(gate, gate_run_request);
  define_gate_check(gate, gate_request);
  define_gate_suite(gate, suite_request);
  define_gate_count(gate, count_request);
  const CLI::App& bench = define_bench(app, bench_request, bench_report_request, bench_job);
  const auto command = [&] { return app.get_subcommands().empty() ? "" : app.get_subcommands()[0]->get_name(); };
  try {
    app.parse(static_cast<int>(arguments.size()), arguments.data());
  } catch (const CLI::Success& request_for_text) {
    app.exit(request_for_text, out);
    return true;
  } catch (const CLI::ParseError& error) {
    fail("{}; see 'fusee {}--help'", error.what(), command().empty() ? "" : command() + " ");
  }

  require(!command().empty(), "a command is needed, as in 'fusee run graph.fir'; see 'fusee --help'");
  if (command() == "trace") return check_gaps(gaps_request, out, err);
  if (gate.got_subcommand("check")) return check_gate(gate_request, out);
  if (bench.got_subcommand("run")) return run_bench(bench_request, out);
  if (bench.got_subcommand("report")) return report_bench(bench_report_request, out, err);
  if (bench.got_subcommand("worker")) {
    serve_bench(bench_job);
  } else if (gate.got_subcommand("run")) {
    gate_run_request.program = arguments[0];
    run_gate(gate_run_request, out, err);
  } else if (gate.got_subcommand("suite")) {
    write_suite(suite_request, out);
  } else if (gate.got_subcommand("count")) {
    count_compile(count_request, out);
  } else if (command() == "run") {
    run(run_request, out, err);
  } else if (command() == "compile") {
    compile_to_file(compile_request, out);
  } else if (command() == "cache") {
    require(!cache_request.action.empty(), "'fusee cache' needs one of info, clear, export and import");
    manage_cache(cache_request, out);
  } else {
    inspect_request.program = arguments[0];
    inspect_request.command = command();
    inspect(inspect_request, out, err);
  }
  return true;
}

}  // namespace

int execute(std::span<const char* const> arguments, std::ostream& out, std::ostream& err) {
  const auto report = [&](std::string_view message, int code) {
    err << "fusee: " << message << '\n';
    return code;
  };
  try {
    const bool passed = dispatch(arguments, out, err);
    require(out.flush().good(), "cannot write to the standard output");
    return passed ? kExitDone : kExitCheckFailed;
  } catch (const Error& error) {
    return report(error.what(), kExitBadInput);
  } catch (const Interrupted& interruption) {
    return report(interruption.what(), kExitInterrupted);
  } catch (const std::bad_alloc&) {
    return report("there is not enough memory for tensors of these sizes", kExitBadInput);
  } catch (const std::exception& error) {
    return report(error.what(), kExitFault);
  } catch (...) {
    return report("a fault in Fusee: an exception of an unknown type", kExitFault);
  }
}

}  // namespace fusee::cli
