// `fusee compile`: compiles a model ahead of time into a .fusee file.
#include <algorithm>

#include "api/compiler/ahead_of_time.h"
#include "api/compiler/load.h"
#include "cli/commands.h"
#include "cli/limits.h"
#include "cli/progress_monitor.h"
#include "support/files.h"

namespace fusee::cli {
namespace {

/// Returns the ISAs to compile for. It also overrides the request's `isa` with one that this CPU runs, because the
/// other settings are for this CPU.
std::vector<Isa> take_isas(CompileRequest& request) {
  std::vector<Isa> isas;
  for (const auto& option : request.options) {
    if (option.first == "isa") isas.push_back(parse_options({option}).isa.value());
  }
  if (const std::optional<Isa> by_variable = parse_options({}).isa; isas.empty() && by_variable) isas = {*by_variable};
  if (isas.empty()) isas = api::host_family();
  std::ranges::sort(isas);
  isas.erase(std::unique(isas.begin(), isas.end()), isas.end());
  const auto own = std::ranges::find_if(isas, host_suits);
  request.options.emplace_back("isa", to_string(own == isas.end() ? best_host_isa() : *own));
  return isas;
}

/// A frozen parameter of a .fir file becomes a weight if the request gives its values.
api::ArtefactContents contents_of(const Model& model, std::vector<Isa> isas) {
  api::ArtefactContents contents{.module = model.imported.module,
                                 .guards = model.imported.guards,
                                 .isas = std::move(isas),
                                 .buffers = api::interface_of(*model.source).buffers};
  const Graph& graph = model.source->inputs();
  for (const NodeId id : graph.parameters) {
    const auto& parameter = *graph[id].as<op::Parameter>();
    const Tensor& given = model.inputs.tensors[parameter.index];
    const bool kept = parameter.frozen && !model.inputs.files[parameter.index].empty();
    require(!kept || std::ranges::all_of(parameter.type.shape, &Dim::is_constant),
            "the weight {} has a size that varies", parameter.name);
    contents.weights.push_back(kept ? std::optional(Bytes{{given.data<char>(), given.bytes.size()}}) : std::nullopt);
    contents.declared.push_back({parameter.name, parameter.type});
  }
  contents.weights.insert(contents.weights.end(), model.imported.weights.begin(), model.imported.weights.end());
  return contents;
}

}  // namespace

void compile_to_file(CompileRequest request, std::ostream& out) {
  const std::vector<Isa> isas = take_isas(request);
  require_writable(request.output, files_of(request));
  trace_first_call(request, [&] {
    const Model model(request, Model::Values::kRefused);
    require(!is_artefact(model.file.view), "{} is compiled already", request.model);
    const Artefact artefact =
        api::make_artefact(contents_of(model, isas), model.settings, ProgressMonitor().observer());
    const trace::Span span("write the file");
    write_artefact(request.output, artefact);

    const std::vector<Symbol>& symbols = model.source->inputs().symbols;
    for (const Port& port : artefact.inputs)
      print(out, "input", fmt::format("{}: {}", port.name, to_string(port.type, names_of(symbols))));
    if (!symbols.empty())
      print(out, "sizes", describe(symbols, model.inputs.sizes) + "; it is tuned for these, and runs at others");
    const Program& first = artefact.programs.front();
    for (const std::string& limit : describe_limits(first.requirements, first.symbols, model.inputs.sizes.values))
      print(out, "limit", limit);
    for (const Program& program : artefact.programs)
      print(out, "code", fmt::format("{}, {}", to_string(program.isa), count_text(program.kernels.size(), "kernel")));
  });
  print(out, "wrote", request.output);
}

}  // namespace fusee::cli
