#include "cli/model.h"

#include <algorithm>
#include <ostream>

#include "api/compiler/load.h"
#include "api/runtime/session.h"
#include "graph/verify.h"
#include "runtime/executor.h"
#include "runtime/perf_map.h"
#include "support/error.h"
#include "support/files.h"
#include "support/trace_file.h"

namespace fusee::cli {
namespace {

/// The symbols that only a decoder's cache has, and that no flag gave a size. A file may leave even the size of a head
/// open.
std::set<int> symbols_of_caches(const api::Interface& interface, const Sizes& sizes) {
  std::set<std::string> caches;
  for (const api::Carry& carry : api::usual_carries(interface)) caches.insert(carry.input);
  std::set<int> symbols;
  for (int symbol = 0; !caches.empty() && symbol < std::ssize(sizes.values); ++symbol) {
    const auto has_it = [&](const Port& port) {
      return !caches.contains(port.name) &&
             std::ranges::any_of(port.type.shape, [&](const Dim& size) { return has_symbol(size, symbol); });
    };
    if (sizes.sources[symbol] == Sizes::kHint && std::ranges::none_of(interface.inputs, has_it)) symbols.insert(symbol);
  }
  return symbols;
}

}  // namespace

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

Model::Model(const ModelRequest& request, Values values) {
  trace::Span span("read options");
  const Options options = parse_options(request.options);
  settings = settings_from(options, available_cpus(), true);
  span.next("read the file");
  file = api::read_model(request.model, api::file_access(options));
  span.close();
  source = api::open_source(file, request.model, api::file_access(options));
  // A command has no later call that could give an optional input, so any flag that names one asks for it.
  if (auto adapted = source->adapted_to(options.shape)) source = std::move(adapted);
  source = with_fixed_shapes(std::move(source), options.shape);
  if (auto adapted = source->adapted_to(shapes_named_in(request.shapes))) source = std::move(adapted);
  span.next("read inputs");
  inputs = read_inputs(source->inputs(), request.inputs, request.shapes);
  span.close();
  try {
    Example call = values == Values::kAllowed ? example() : Example{inputs.sizes.values};
    call.open = symbols_of_caches(api::interface_of(*source), inputs.sizes);
    call.allows_phases = !settings.target.is_gpu();
    imported = source->import(call);
    for (Symbol& symbol : imported.module.functions.back().symbols) {
      if (symbol.kind == Symbol::Kind::kSeed) symbol.hint = options.seed.value_or(0);
    }
    for (const int symbol : call.open) {
      const int64_t size = imported.module.main().symbols[symbol].hint;
      if (std::exchange(inputs.sizes.values[symbol], size) != size) inputs.sizes.sources[symbol] = "the model";
    }
  } catch (const NeedsValues& error) {
    fail("{}: {}; {}", request.model, error.what(),
         values == Values::kAllowed ? "give them with --input" : "such a model cannot be compiled ahead of its calls");
  } catch (const Error& error) {
    const std::string sizes = fusee::describe(source->inputs().symbols, inputs.sizes);
    fail("{}: {}{}", request.model, error.what(),
         sizes.empty() ? "" : fmt::format("; the sizes were {}, which --shape sets", sizes));
  }
  span.next("check sizes");
  const Graph& graph = imported.module.main();
  check_sizes(size_requirements(graph), graph.symbols, with_own_symbols(inputs.sizes.values, graph.symbols));
}

Example Model::example() const {
  Example example{inputs.sizes.values};
  for (size_t i = 0; i < inputs.files.size(); ++i)
    example.inputs.push_back(inputs.files[i].empty() ? nullptr : inputs.tensors[i].bytes.data());
  return example;
}

// Synthetic weights share one line, since a model has hundreds.
void Model::describe(std::ostream& out) const {
  const Graph& graph = source->inputs();
  size_t weights = 0;
  for (const NodeId id : graph.parameters) {
    const auto& parameter = *graph[id].as<op::Parameter>();
    const std::string& origin = inputs.files[parameter.index];
    if (parameter.frozen && origin.empty()) {
      ++weights;
    } else {
      print(out, "input",
            fmt::format("{}: {}, {}", parameter.name, to_string(parameter.type, names_of(graph.symbols)),
                        origin.empty() ? "made up" : "from " + origin));
    }
  }
  if (weights > 0 && !is_artefact(file.view)) print(out, "weights", count_text(weights, "frozen input") + ", made up");
  if (!imported.weights.empty())
    print(out, "weights", count_text(imported.weights.size(), "tensor") + ", from the model");
  if (!graph.symbols.empty()) print(out, "sizes", fusee::describe(graph.symbols, inputs.sizes));
}

std::vector<trace::Event> trace_first_call(const ModelRequest& request, const std::function<void()>& work) {
  const std::string path = parse_options(request.options).trace;
  if (!path.empty()) {
    require_writable(path, files_of(request));
    trace::start_file(path);
    enable_perf_map();
  }
  const auto timeline = std::make_shared<trace::Timeline>();
  std::exception_ptr failure;
  try {
    const trace::Listening listening({timeline});
    const trace::Span span("first call");
    work();
  } catch (...) {
    failure = std::current_exception();
  }
  std::vector<trace::Event> events = timeline->events();
  if (!path.empty()) trace::append_to_file(path, events);
  if (failure) std::rethrow_exception(failure);
  return events;
}

void print(std::ostream& out, std::string_view heading, std::string_view text) {
  out << fmt::format("{:<9}{}\n", heading, text);
}

}  // namespace fusee::cli
