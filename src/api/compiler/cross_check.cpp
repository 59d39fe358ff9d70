#include "api/compiler/cross_check.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <map>

#include "compiler/lower.h"
#include "graph/builder.h"
#include "graph/data_sizes.h"
#include "graph/interpreter.h"
#include "graph/nesting.h"
#include "graph/scalar.h"
#include "graph/text.h"
#include "import/source/npy.h"
#include "runtime/executable.h"
#include "support/files.h"

namespace fusee::api {
namespace {

/// Describes the first element that differs, or returns an empty string. Floats have a tolerance relative to the
/// largest finite expected magnitude.
std::string difference(const Tensor& actual, const Tensor& expected) {
  const DType dtype = expected.dtype;
  if (actual.shape != expected.shape)
    return fmt::format("its shape is [{}], not [{}]", fmt::join(actual.shape, ", "), fmt::join(expected.shape, ", "));
  const auto at = [&](const Tensor& tensor, int64_t i) { return load_scalar(tensor.bytes.data(), dtype, i); };
  double largest = 0;
  for (int64_t i = 0; is_float(dtype) && i < expected.numel(); ++i) {
    if (const double x = std::get<double>(at(expected, i)); std::isfinite(x)) largest = std::max(largest, std::abs(x));
  }
  const double tolerance = largest * (is_half(dtype) ? 2e-2 : dtype == DType::kF32 ? 1e-4 : 1e-9);
  for (int64_t i = 0; i < expected.numel(); ++i) {
    const Scalar a = at(actual, i);
    const Scalar b = at(expected, i);
    if (a == b) continue;
    if (!is_float(dtype)) return fmt::format("element {} is {}, not {}", i, std::get<int64_t>(a), std::get<int64_t>(b));
    const double x = std::get<double>(a);
    const double y = std::get<double>(b);
    if (!(std::abs(x - y) <= tolerance) && !(std::isnan(x) && std::isnan(y)))
      return fmt::format("element {} is {:g}, not {:g}", i, x, y);
  }
  return {};
}

/// A graph, and the inputs on which it goes wrong.
struct Case {
  Graph graph;
  std::vector<Tensor> inputs;
};

/// A graph of one node with the views and constants that feed it. Its inputs are the values that compiled code computed
/// for the other operands.
Case isolated(const Graph& graph, NodeId id, const std::function<const Tensor&(NodeId)>& value_of) {
  Builder builder(graph.symbols);
  std::vector<Tensor> inputs;
  std::map<NodeId, Value> made;
  const std::function<Value(NodeId)> copy = [&](NodeId at) {
    if (made.contains(at)) return made[at];
    const Node& node = graph[at];
    if (at != id && !node.is<op::View>() && !node.is<op::Constant>() && !node.is<op::Iota>()) {
      const auto* parameter = node.as<op::Parameter>();
      inputs.push_back(value_of(at));
      return made[at] =
                 builder.parameter(fmt::format("x{}", inputs.size() - 1), node.type, parameter && parameter->frozen);
    }
    std::vector<Value> operands;
    for (const NodeId operand : node.operands) operands.push_back(copy(operand));
    return made[at] = builder.add(node.op, operands);
  };
  builder.output("y", copy(id));
  return {builder.finish(), std::move(inputs)};
}

[[noreturn]] void report(const std::string& finding, const Case& found, const std::string& parent) {
  if (!parent.empty()) make_folder(parent);
  std::string folder =
      (parent.empty() ? std::filesystem::temp_directory_path() : std::filesystem::path(parent)) / "fusee-verify-XXXXXX";
  require(mkdtemp(folder.data()) != nullptr, "{}. No reproducer can be written in {}", finding, folder);
  Graph graph = found.graph;
  std::string command = "fusee run graph.fir --verify on";
  for (size_t i = 0; i < graph.parameters.size(); ++i) {
    std::get<op::Parameter>(graph.nodes[graph.parameters[i]].op).name = fmt::format("x{}", i);
    write_file(fmt::format("{}/x{}.npy", folder, i), encode_npy(found.inputs[i]));
    command += fmt::format(" --input x{0}=x{0}.npy", i);
  }
  write_file(folder + "/graph.fir", to_text(graph));
  write_file(folder + "/run.sh", command + "\n");
  fail("{}. To reproduce it, run 'sh run.sh' in {}", finding, folder);
}

std::string name_of(const Node& node) {
  const std::string origin = to_string(node.origin);
  return origin.empty() ? std::string(fusee::name_of(node.op)) : origin;
}

}  // namespace

Tensor tensor_at(const void* data, const Type& type, std::span<const int64_t> sizes) {
  Tensor tensor = Tensor::zeros(type.dtype, evaluate(type.shape, sizes));
  std::copy_n(static_cast<const std::byte*>(data), tensor.bytes.size(), tensor.bytes.data());
  return tensor;
}

Engine engine_of(CompileSettings settings) {
  settings.effort = Effort::kNone;
  settings.tune_seconds.reset();
  settings.dump.clear();
  return [settings](const Graph& graph, std::span<const Tensor> inputs, std::span<const int64_t> sizes) {
    const Executable executable(compile({{graph}}, settings));
    return executable(inputs, sizes, {.count = settings.threads});
  };
}

void cross_check(const Imported& model, const Example& example, std::span<const Tensor> outputs, const Engine& engine,
                 const std::string& parent) {
  const std::vector<int64_t>& sizes = example.sizes;
  Case whole{flatten(model.module, true), {}};
  const Graph& graph = whole.graph;
  for (const NodeId id : graph.parameters) {
    const size_t i = whole.inputs.size();
    const size_t given = graph.parameters.size() - model.weights.size();
    whole.inputs.push_back(
        tensor_at(i < given ? example.inputs[i] : model.weights[i - given].view.data(), graph[id].type, sizes));
  }
  const std::vector<Tensor> expected = interpret(graph, whole.inputs, sizes);
  if (std::ranges::equal(outputs, expected, [](const Tensor& a, const Tensor& b) { return difference(a, b).empty(); }))
    return;

  // With sizes from data, a node has no meaning alone.
  for (size_t i = 0; has_phases(graph) && i < outputs.size(); ++i) {
    if (const std::string how = difference(outputs[i], expected[i]); !how.empty())
      report(fmt::format("the output {} disagrees with the interpreter: {}", graph.outputs[i].name, how), whole,
             parent);
  }

  // Check each node on the operands that compiled code gave it, so that earlier rounding does not count against it.
  const Nesting nesting(graph);
  Graph exposed = graph;
  std::map<NodeId, size_t> places;
  for (NodeId id = 0; id < graph.size(); ++id) {
    if (nesting.loop_of(id) != kNoLoop || graph[id].is<op::View>() || graph[id].is<op::Repeat>()) continue;
    places[id] = exposed.outputs.size();
    exposed.outputs.push_back({fmt::format("verified.{}", id), id});
  }
  const std::vector<Tensor> values = engine(exposed, whole.inputs, sizes);
  const auto value_of = [&](NodeId id) -> const Tensor& { return values[places.at(id)]; };
  const auto disagreement = [](const Node& node, const std::string& how) {
    return fmt::format("{} disagrees with the interpreter: {}", name_of(node), how);
  };
  const std::vector<Tensor> looped = has_loops(graph) ? interpret(exposed, whole.inputs, sizes) : std::vector<Tensor>();
  for (const auto& [id, place] : places) {
    if (graph[id].operands.empty()) continue;
    const bool alone = !is_control(graph[id].op);
    const Case one = alone ? isolated(graph, id, value_of) : Case();
    const std::string how =
        difference(values[place], alone ? interpret(one.graph, one.inputs, sizes)[0] : looped[place]);
    if (!how.empty()) report(disagreement(graph[id], how), alone ? one : whole, parent);
  }
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (const std::string how = difference(outputs[i], values[i]); !how.empty())
      report(disagreement(graph[graph.outputs[i].node], how) + ", but only when it is fused", whole, parent);
  }
}

}  // namespace fusee::api
