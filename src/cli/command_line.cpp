#include "cli/command_line.h"

#include <CLI/CLI.hpp>

#include "cli/run.h"
#include "support/error.h"
#include "support/options.h"

namespace fusee::cli {
namespace {

void define_run(CLI::App& command, RunRequest& request) {
  command.add_option("MODEL", request.model, "A .fir file")->required()->type_name("");
  command.add_option("--output", request.output, "Write each output to DIR/NAME.npy")->type_name("DIR");
  command.add_option("--input", request.inputs, "An input's values; those not given are made up")
      ->type_name("NAME=FILE.npy")
      ->allow_extra_args(false);
  command.add_option("--shape", request.shapes, "The shape of a made-up input, which sets the symbolic sizes in it")
      ->type_name("NAME=1x128")
      ->allow_extra_args(false);
  for (const OptionInfo& option : option_table()) {
    const auto keep = [&](const std::string& value) { request.options.emplace_back(option.name, value); };
    command
        .add_option_function<std::string>(fmt::format("--{}", option.name), keep,
                                          fmt::format("{} ({})", option.help, option.values))
        ->type_name("VALUE");
  }
}

void dispatch(std::span<const char* const> arguments, std::ostream& out) {
  CLI::App app("Fusee, a tensor compiler for CPUs", "fusee");
  app.set_version_flag("--version", "fusee " FUSEE_VERSION);
  RunRequest request;
  CLI::App& run_command = *app.add_subcommand("run", "Compile a graph, run it and time it");
  define_run(run_command, request);
  try {
    app.parse(static_cast<int>(arguments.size()), arguments.data());
  } catch (const CLI::Success& request_for_text) {
    app.exit(request_for_text, out);
    return;
  } catch (const CLI::ParseError& error) {
    fail("{}; see 'fusee {}--help'", error.what(), run_command.parsed() ? "run " : "");
  }
  require(run_command.parsed(), "a command is needed, as in 'fusee run graph.fir'; see 'fusee --help'");
  run(request, out);
}

}  // namespace

int execute(std::span<const char* const> arguments, std::ostream& out, std::ostream& err) {
  const auto report = [&](std::string_view message, int code) {
    err << "fusee: " << message << '\n';
    return code;
  };
  try {
    dispatch(arguments, out);
    require(out.flush().good(), "cannot write to the standard output");
    return kExitDone;
  } catch (const Error& error) {
    return report(error.what(), kExitBadInput);
  } catch (const std::bad_alloc&) {
    return report("there is not enough memory for tensors of these sizes", kExitBadInput);
  } catch (const std::exception& error) {
    return report(error.what(), kExitFault);
  }
}

}  // namespace fusee::cli
