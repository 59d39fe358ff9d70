#include "cli/model.h"

#include <ostream>

#include "graph/text.h"
#include "graph/verify.h"
#include "runtime/executor.h"
#include "support/error.h"
#include "support/files.h"
#include "support/trace.h"

namespace fusee::cli {

std::vector<std::string> files_of(const ModelRequest& request) {
  std::vector<std::string> files{request.model, request.model.substr(0, request.model.rfind(':'))};
  for (const std::string& input : request.inputs) files.push_back(input.substr(input.find('=') + 1));
  return files;
}

void add_model_flags(const ModelRequest& request, std::vector<std::string>& command) {
  for (const std::string& input : request.inputs) command.push_back("--input=" + input);
  for (const std::string& shape : request.shapes) command.push_back("--shape=" + shape);
  for (const auto& [name, value] : request.options) command.push_back(fmt::format("--option={}={}", name, value));
}

void set_hints(Module& module, std::span<const int64_t> sizes) {
  for (Graph& function : module.functions) {
    for (size_t i = 0; i < function.symbols.size(); ++i) function.symbols[i].hint = sizes[i];
  }
}

Model::Model(const ModelRequest& request) {
  trace::Span span("read options");
  settings = settings_from(parse_options(request.options), available_cpus(), true);
  span.next("read the file");
  const std::string text = read_file(request.model);
  span.close();
  module = parse_module(text, request.model);
  span.next("read inputs");
  inputs = read_inputs(module.main(), request.inputs, request.shapes);
  set_hints(module, inputs.sizes.values);
  check_sizes(size_requirements(module.main()), module.main().symbols, inputs.sizes.values);
}

// Made-up weights get one line between them, since a model has hundreds.
void Model::describe(std::ostream& out) const {
  const Graph& graph = module.main();
  size_t weights = 0;
  for (const NodeId id : graph.parameters) {
    const auto& parameter = *graph[id].as<op::Parameter>();
    const std::string& file = inputs.files[parameter.index];
    if (parameter.frozen && file.empty()) {
      ++weights;
    } else {
      print(out, "input",
            fmt::format("{}: {}, {}", parameter.name, to_string(parameter.type, names_of(graph.symbols)),
                        file.empty() ? "made up" : "from " + file));
    }
  }
  if (weights > 0) print(out, "weights", count_text(weights, "frozen input") + ", made up");
  if (!graph.symbols.empty()) print(out, "sizes", fusee::describe(graph.symbols, inputs.sizes));
}

void print(std::ostream& out, std::string_view heading, std::string_view text) {
  out << fmt::format("{:<9}{}\n", heading, text);
}

std::string count_text(size_t count, std::string_view noun) {
  return fmt::format("{} {}{}", count, noun, count == 1 ? "" : "s");
}

}  // namespace fusee::cli
