#include "cli/inputs.h"

#include <algorithm>
#include <cmath>

#include "cli/synthetic_inputs.h"
#include "graph/scalar.h"
#include "import/onnx/proto.h"
#include "import/source/npy.h"
#include "support/error.h"
#include "support/trace.h"

namespace fusee::cli {
namespace {

std::string list_inputs(const Graph& graph) {
  constexpr size_t kShown = 12;
  std::vector<const op::Parameter*> parameters;
  for (const NodeId id : graph.parameters) parameters.push_back(graph[id].as<op::Parameter>());
  std::ranges::stable_partition(parameters, [](const op::Parameter* parameter) { return !parameter->frozen; });
  std::string names = parameters.empty() ? "it has none" : "its inputs are ";
  for (size_t i = 0; i < std::min(parameters.size(), kShown); ++i) names += (i == 0 ? "" : ", ") + parameters[i]->name;
  return parameters.size() > kShown ? fmt::format("{} and {} more", names, parameters.size() - kShown) : names;
}

struct Assignment {
  const op::Parameter* parameter = nullptr;
  std::string value;
};

/// Splits NAME=VALUE. Either part may itself hold an equals sign.
Assignment split(const Graph& graph, const std::string& argument, std::string_view form) {
  require(argument.find('=') != std::string::npos, "expected {}, but got '{}'", form, argument);
  const op::Parameter* longest = nullptr;
  for (const NodeId id : graph.parameters) {
    const auto* parameter = graph[id].as<op::Parameter>();
    if (!argument.starts_with(parameter->name + "=")) continue;
    require(!longest || longest->name != parameter->name, "the graph has several inputs named {}", parameter->name);
    if (!longest || longest->name.size() < parameter->name.size()) longest = parameter;
  }
  if (!longest) fail("the graph has no input '{}'; {}", argument.substr(0, argument.find('=')), list_inputs(graph));
  return {longest, argument.substr(longest->name.size() + 1)};
}

std::vector<int64_t> whole_shape(std::string_view text) {
  const std::optional<std::vector<int64_t>> shape = parse_shape(text);
  require(shape && std::ranges::count(*shape, -1) == 0, "'{}' is not a shape such as 1x128", text);
  return *shape;
}

/// Rounds a float32 tensor to the parameter's dtype. Throws an Error if a finite value overflows.
Tensor rounded(const Tensor& tensor, const op::Parameter& parameter) {
  Tensor result = converted(tensor, parameter.type.dtype);
  for (int64_t i = 0, count = tensor.numel(); i < count; ++i) {
    const float given = tensor.data<float>()[i];
    require(std::isinf(given) || !std::isinf(std::get<double>(load_scalar(result.bytes.data(), result.dtype, i))),
            "the input {} is {}, which cannot hold {}", parameter.name, to_string(result.dtype), given);
  }
  return result;
}

Tensor read_tensor(const std::string& path, const op::Parameter& parameter) {
  const Bytes file = Bytes::of_file(path);
  try {
    const bool protobuf = path.ends_with(".pb");
    Tensor tensor = protobuf ? onnx::decode_tensor(file) : decode_npy(file.view);
    const DType dtype = parameter.type.dtype;
    const DType stored = dtype == DType::kBF16 && !protobuf ? DType::kF32 : dtype;
    require(tensor.dtype == stored, "it holds {}, but the input {} needs a file of {}; convert it with astype",
            to_string(tensor.dtype), parameter.name, to_string(stored));
    return stored == dtype ? std::move(tensor) : rounded(tensor, parameter);
  } catch (const Error& error) {
    fail("{}: {}", path, error.what());
  }
}

}  // namespace

InputShapes shapes_named_in(std::span<const std::string> shapes) {
  InputShapes named;
  for (const std::string& argument : shapes) {
    const size_t sign = argument.rfind('=');
    const auto shape = sign == std::string::npos ? std::nullopt : parse_shape(argument.substr(sign + 1));
    if (shape) named[argument.substr(0, sign)] = *shape;
  }
  return named;
}

Inputs read_inputs(const Graph& graph, std::span<const std::string> files, std::span<const std::string> shapes) {
  Inputs inputs{.tensors = std::vector<Tensor>(graph.parameters.size()),
                .files = std::vector<std::string>(graph.parameters.size())};
  std::vector<GivenShape> given;
  for (const std::string& argument : files) {
    const auto [parameter, path] = split(graph, argument, "--input NAME=FILE.npy");
    require(!path.empty(), "the input {} has no file after its '='", parameter->name);
    require(inputs.files[parameter->index].empty(), "the input {} is given twice", parameter->name);
    inputs.files[parameter->index] = path;
    inputs.tensors[parameter->index] = read_tensor(path, *parameter);
    given.push_back({parameter->name, parameter->type.shape, inputs.tensors[parameter->index].shape});
  }
  for (const std::string& argument : shapes) {
    const auto [parameter, text] = split(graph, argument, "--shape NAME=1x128");
    given.push_back({parameter->name, parameter->type.shape, whole_shape(text)});
  }
  inputs.sizes = solve_sizes(graph.symbols, given);
  return inputs;
}

void fill_synthetic_inputs(const Module& module, int64_t filler, bool with_frozen, Inputs& inputs) {
  const trace::Span span("make up inputs");
  const Graph& graph = module.main();
  const std::vector<Use> uses = find_uses(module, with_own_symbols(inputs.sizes.values, graph.symbols));
  for (size_t i = 0; i < inputs.files.size(); ++i) {
    if (!inputs.files[i].empty() || (!with_frozen && graph[graph.parameters[i]].as<op::Parameter>()->frozen)) continue;
    const Type& type = graph[graph.parameters[i]].type;
    inputs.tensors[i] = synthetic_input(type.dtype, evaluate(type.shape, inputs.sizes.values), uses[i], i, filler);
  }
}

}  // namespace fusee::cli
