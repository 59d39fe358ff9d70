#include "cli/command_line.h"

#include <CLI/CLI.hpp>

#include "cli/cache.h"
#include "cli/inspect.h"
#include "cli/run.h"
#include "cli/watch.h"
#include "support/error.h"
#include "support/options.h"

namespace fusee::cli {
namespace {

using GivenOptions = std::vector<std::pair<std::string, std::string>>;

void define_option(CLI::App& command, const OptionInfo& option, GivenOptions& given) {
  std::string flags = fmt::format("--{}", option.name);
  std::ranges::replace(flags, '_', '-');
  if (option.name.find('_') != std::string_view::npos) flags += fmt::format(",--{}", option.name);
  const auto keep = [&](const std::string& value) { given.emplace_back(option.name, value); };
  command.add_option_function<std::string>(flags, keep, fmt::format("{} ({})", option.help, option.values))
      ->type_name("VALUE");
}

void define_model(CLI::App& command, const std::string& forms, ModelRequest& request) {
  command.add_option("MODEL", request.model, forms)->required()->type_name("");
  command.add_option("--input", request.inputs, "An input's values; those not given are made up")
      ->type_name("NAME=FILE.npy")
      ->allow_extra_args(false);
  command.add_option("--shape", request.shapes, "The shape of a made-up input, which sets the symbolic sizes in it")
      ->type_name("NAME=1x128")
      ->allow_extra_args(false);
  for (const OptionInfo& option : option_table()) define_option(command, option, request.options);
}

void define_run(CLI::App& app, RunRequest& request) {
  CLI::App& command = *app.add_subcommand("run", "Compile a graph, run it and time it");
  command.add_option("--output", request.output, "Write each output to DIR/NAME.npy")->type_name("DIR");
  define_model(command, "A .fir file", request);
}

void define_inspections(CLI::App& app, InspectRequest& request) {
  CLI::App* kernels = app.add_subcommand("kernels", "Time each kernel of a model");
  CLI::App* fusions = app.add_subcommand("fusions", "Time each fusion of a model against its parts");
  kernels->add_flag("-c,--all-configs", request.all_configs, "Search each kernel's configs, and list them all");
  for (CLI::App* command : {kernels, fusions}) {
    command->add_flag("--json", request.json, "Print JSON");
    command
        ->add_option("--filter", request.filter, "List only the rows with a name, op or module that this is found in")
        ->type_name("REGEX");
    define_model(*command, "A .fir file, or file.py:function for a function that returns (model, inputs)", request);
  }
}

void define_cache(CLI::App& app, CacheRequest& request) {
  CLI::App& command = *app.add_subcommand("cache", "Show, clear, export or import the tuning results");
  command.require_subcommand(0, 1)->fallthrough();
  const OptionInfo& folder = *std::ranges::find(option_table(), "cache_dir", &OptionInfo::name);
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

void dispatch(std::span<const char* const> arguments, std::ostream& out, std::ostream& err) {
  CLI::App app("Fusee, a tensor compiler for CPUs", "fusee");
  app.set_version_flag("--version", "fusee " FUSEE_VERSION);
  app.require_subcommand(0, 1);
  RunRequest run_request;
  InspectRequest inspect_request;
  CacheRequest cache_request;
  define_run(app, run_request);
  define_inspections(app, inspect_request);
  define_cache(app, cache_request);
  const auto command = [&] { return app.get_subcommands().empty() ? "" : app.get_subcommands()[0]->get_name(); };
  try {
    app.parse(static_cast<int>(arguments.size()), arguments.data());
  } catch (const CLI::Success& request_for_text) {
    app.exit(request_for_text, out);
    return;
  } catch (const CLI::ParseError& error) {
    fail("{}; see 'fusee {}--help'", error.what(), command().empty() ? "" : command() + " ");
  }

  require(!command().empty(), "a command is needed, as in 'fusee run graph.fir'; see 'fusee --help'");
  if (command() == "run") return run(run_request, out, err);
  if (command() == "cache") {
    require(!cache_request.action.empty(), "'fusee cache' needs one of info, clear, export and import");
    return manage_cache(cache_request, out);
  }
  inspect_request.program = arguments[0];
  inspect_request.command = command();
  inspect(inspect_request, out, err);
}

}  // namespace

int execute(std::span<const char* const> arguments, std::ostream& out, std::ostream& err) {
  const auto report = [&](std::string_view message, int code) {
    err << "fusee: " << message << '\n';
    return code;
  };
  try {
    dispatch(arguments, out, err);
    require(out.flush().good(), "cannot write to the standard output");
    return kExitDone;
  } catch (const Error& error) {
    return report(error.what(), kExitBadInput);
  } catch (const Interrupted& interruption) {
    return report(interruption.what(), kExitInterrupted);
  } catch (const std::bad_alloc&) {
    return report("there is not enough memory for tensors of these sizes", kExitBadInput);
  } catch (const std::exception& error) {
    return report(error.what(), kExitFault);
  }
}

}  // namespace fusee::cli
