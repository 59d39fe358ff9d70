#include "cli/inspect.h"

#include "cli/python_model.h"
#include "cli/watch.h"
#include "tools/report/listing.h"

namespace fusee::cli {

void inspect(const InspectRequest& request, std::ostream& out, std::ostream& err) {
  report::compile_filter(request.filter);
  if (is_python_model(request.model)) {
    parse_options(request.options);
    std::vector<std::string> arguments{request.command, "--model=" + request.model, "--filter=" + request.filter};
    if (request.all_configs) arguments.emplace_back("--all-configs");
    if (request.json) arguments.emplace_back("--json");
    for (const std::string& input : request.inputs) arguments.push_back("--input=" + input);
    for (const std::string& shape : request.shapes) arguments.push_back("--shape=" + shape);
    for (const auto& [name, value] : request.options) arguments.push_back(fmt::format("--option={}={}", name, value));
    become_python(request.program, "fusee._inspect", arguments);
  }

  const Model model(request);
  model.describe(request.json ? err : out);
  const auto compilation = std::make_shared<Compilation>(model.module, model.settings);
  const report::Listing listing = [&] {
    Watch watch;
    const report::Request wanted{.graphs = {compilation}, .filter = request.filter, .observer = watch.observer()};
    if (request.command == "fusions") return report::list_fusions(wanted, true);
    compilation->tune({}, *wanted.executor, wanted.observer);
    return report::list_kernels(wanted, request.all_configs);
  }();
  warn_of_store(*compilation, err);
  out << (request.json ? listing.json : "\n" + report::to_text(listing.tables));
}

}  // namespace fusee::cli
