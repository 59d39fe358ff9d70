// `fusee kernels`, `fusee fusions` and `fusee report`: measure a model and show its kernels and fusions.
#include <optional>
#include <sstream>

#include "api/compiler/in_place.h"
#include "cli/commands.h"
#include "cli/process.h"
#include "cli/progress_monitor.h"
#include "cli/python_model.h"
#include "support/files.h"
#include "tools/report/page.h"

namespace fusee::cli {
namespace {

[[noreturn]] void inspect_in_python(const InspectRequest& request) {
  if (const std::string trace = parse_options(request.options).trace; !trace.empty())
    require_writable(trace, files_of(request));
  std::vector<std::string> command = module_command(find_python(request.program), "fusee._tools.inspect_model");
  command.insert(command.end(),
                 {request.command, "--model=" + request.model, "--filter=" + request.filter, "--page=" + request.page});
  if (request.all_configs) command.emplace_back("--all-configs");
  if (request.json) command.emplace_back("--json");
  add_model_flags(request, command);
  replace_process(command);
}

std::vector<std::string> notes_on(const Model& model) {
  std::stringstream text;
  model.describe(text);
  std::vector<std::string> notes;
  for (std::string line; std::getline(text, line);) notes.push_back(line);
  return notes;
}

/// As fusee.load compiles it, so that a cache is updated in place.
std::shared_ptr<Compilation> compiled_as_loaded(const Model& model) {
  std::vector<int> updatable;
  const Graph& graph = model.source->inputs();
  for (const NodeId id : graph.parameters) {
    const op::Parameter& parameter = *graph[id].as<op::Parameter>();
    const bool stays =
        parameter.frozen || std::ranges::count(model.imported.inspected, parameter.index, &Inspection::input) > 0;
    updatable.push_back(stays ? -1 : parameter.index);
  }
  api::InPlace in_place = api::update_in_place(model.imported.module, updatable, model.imported.guards);
  CompileSettings settings = model.settings;
  settings.aliases = std::move(in_place.aliases);
  return std::make_shared<Compilation>(in_place.module, settings);
}

}  // namespace

void inspect(const InspectRequest& request, std::ostream& out, std::ostream& err) {
  report::compile_filter(request.filter);
  if (request.command == "report") {
    std::vector<std::string> others = files_of(request);
    others.push_back(parse_options(request.options).trace);
    require_writable(request.page, others);
  }
  if (is_python_model(request.model)) inspect_in_python(request);

  report::Subject subject{.title = request.model};
  std::shared_ptr<Compilation> compilation;
  subject.spans = trace_first_call(request, [&] {
    const Model model(request);
    model.describe(request.json ? err : out);
    subject.notes = notes_on(model);
    compilation = compiled_as_loaded(model);
    if (request.command != "fusions") compilation->tune({}, own_executor(), ProgressMonitor().observer());
  });

  const std::string result = [&] {
    ProgressMonitor monitor;
    const report::Request wanted{.graphs = {compilation}, .filter = request.filter, .observer = monitor.observer()};
    if (request.command == "report") return report::make_page(wanted, subject, request.all_configs);
    const auto text_of = [&](const report::Listing& listing) {
      return request.json ? listing.json : "\n" + report::to_text(listing.tables);
    };
    if (request.command == "fusions") return text_of(report::list_fusions(wanted, true));
    return text_of(report::list_kernels(wanted, request.all_configs));
  }();
  warn_of_store_problem(*compilation, err);
  if (request.command == "report") {
    write_file(request.page, result);
    print(out, "wrote", request.page);
  } else {
    out << result;
  }
}

}  // namespace fusee::cli
