#include "import/onnx/source.h"

#include <fmt/format.h>

#include "graph/verify.h"
#include "import/onnx/table.h"
#include "support/trace.h"

namespace fusee::onnx {
namespace {

/// Lists every op and type of a model that Fusee lacks, and checks the model's size with its functions expanded.
class Survey {
 public:
  explicit Survey(const ModelProto& model) : model_(model) {}

  void run() {
    for (const auto* ports : {&model_.graph.inputs, &model_.graph.outputs}) {
      for (const ValueInfo& port : *ports) {
        if (port.kind != "tensor") missing_.insert(fmt::format("inputs and outputs of the kind {}", port.kind));
        if (port.type != 0) check_type(port.type);
      }
    }
    visit(model_.graph, model_.opset, 0);
    require<Unsupported>(missing_.empty(), "Fusee does not support: {}", fmt::join(missing_, ", "));
  }

 private:
  void check_type(int64_t code) {
    try {
      dtype_of(code);
    } catch (const Unsupported& error) {
      const std::string_view cause = error.what();
      missing_.insert(fmt::format("the element type {}", cause.substr(cause.rfind(' ') + 1)));
    }
  }

  /// Returns the number of nodes in the graph, with nested graphs and functions expanded.
  int64_t visit(const GraphProto& graph, std::optional<int64_t> opset, int depth) {
    require(depth <= kMaxNesting, "its graphs and functions are nested more than {} deep, or a function calls itself",
            kMaxNesting);
    for (const auto& [name, tensor] : graph.initializers) {
      if (!code_type_of(tensor.type)) check_type(tensor.type);
    }
    int64_t nodes = 0;
    for (const NodeProto& node : graph.nodes) {
      nodes += 1 + visit_callee(node, opset, depth);
      for (const Attribute& attribute : node.attributes) {
        if (attribute.graph) nodes += visit(*attribute.graph, opset, depth + 1);
      }
      require(nodes <= kMaxNodes, "it has more than {} nodes, with its functions expanded", kMaxNodes);
    }
    return nodes;
  }

  int64_t visit_callee(const NodeProto& node, std::optional<int64_t> opset, int depth) {
    if (const auto found = model_.functions.find(key_of(node)); found != model_.functions.end()) {
      const FunctionProto& function = found->second;
      if (!sizes_.contains(&function)) {
        const int64_t size = visit(function.body, function.opset ? function.opset : opset, depth + 1);
        for (const Attribute& attribute : function.defaults) {
          if (attribute.graph) visit(*attribute.graph, opset, depth + 1);
        }
        sizes_[&function] = size;
      }
      return sizes_[&function];
    }
    if (!find_entry(node)) missing_.insert(node.full_op());
    if (node.domain.empty() && !(opset >= kOldestOpset && opset <= kNewestOpset)) {
      // The opsets follow the graph in the file, so a truncated file lacks them.
      require(opset.has_value(), "it names no opset, so it is cut short or corrupt");
      if (*opset > kNewestOpset || !is_unchanged_since_the_first(node)) {
        missing_.insert(fmt::format("opset {} (it reads {} to {})", *opset, kOldestOpset, kNewestOpset));
      }
    }
    return 0;
  }

  /// Before opset 7, many ops broadcast by attributes or took their arguments in other ways.
  static bool is_unchanged_since_the_first(const NodeProto& node) {
    static const std::set<std::string_view> kOps{
        "Not",      "GlobalAveragePool",     "GlobalMaxPool", "GlobalLpPool", "LpNormalization", "Softplus",
        "Softsign", "InstanceNormalization", "Constant",      "Identity",     "Shape",           "Size"};
    return kOps.contains(node.op);
  }

  const ModelProto& model_;
  std::set<std::string> missing_;
  std::map<const FunctionProto*, int64_t> sizes_;
};

/// An input that has an initializer is a weight. Axes with the same name share a symbol, and each unnamed axis of
/// unknown size gets its own.
Graph input_graph(const GraphProto& graph) {
  constexpr int64_t kUsualLength = 128;
  Builder builder;
  std::map<std::string, Dim> symbols;
  for (const ValueInfo& input : graph.inputs) {
    if (graph.initializers.contains(input.name)) continue;
    if (!input.shape)
      fail<Unsupported>("the input '{}' has no rank; give it a shape, with names for the sizes that vary", input.name);
    require(input.shape->size() <= kMaxRank, "the input '{}' has rank {}, and the limit is {}", input.name,
            input.shape->size(), kMaxRank);
    Type type{dtype_of(input.type)};
    for (const ValueInfo::Axis& axis : *input.shape) {
      const bool nameless = axis.name.empty() || axis.name == "?";
      const std::string name = nameless ? fmt::format("{}_{}", input.name, type.rank()) : std::string(axis.name);
      if (axis.size < 0 && !symbols.contains(name))
        symbols[name] = builder.symbol(name, type.shape.empty() ? 1 : kUsualLength);
      type.shape.push_back(axis.size < 0 ? symbols[name] : axis.size);
    }
    static_cast<void>(type.bytes());  // Throws if it overflows.
    builder.parameter(std::string(input.name), std::move(type));
  }
  return builder.finish();
}

class OnnxSource final : public Source {
 public:
  OnnxSource(ModelProto model, Graph inputs) : model_(std::move(model)), inputs_{{std::move(inputs)}} {}

  const Graph& inputs() const override { return inputs_.main(); }

  std::vector<std::string> output_names() const override {
    std::vector<std::string> names;
    for (const ValueInfo& output : model_.graph.outputs) names.emplace_back(output.name);
    return names;
  }

  Imported import(const Example& example) const override {
    trace::Span span("import");
    span.describe("{} nodes", model_.graph.nodes.size());
    return import_draft(inputs_, example, [&](Draft& draft) { Translation(model_, draft).run(); });
  }

 private:
  ModelProto model_;
  Module inputs_;
};

}  // namespace

std::unique_ptr<const Source> open(const Bytes& file, const std::filesystem::path& path, FileAccess access) {
  trace::Span span("parse");
  span.describe("{} bytes", file.view.size());
  ModelProto model = decode_model(file, path, access);
  span.next("verify");
  Survey(model).run();
  Graph inputs = input_graph(model.graph);
  return std::make_unique<OnnxSource>(std::move(model), std::move(inputs));
}

Graph inputs_of(const Bytes& file, const std::filesystem::path& path) {
  return input_graph(decode_model(file, path, FileAccess::kMap).graph);
}

}  // namespace fusee::onnx
