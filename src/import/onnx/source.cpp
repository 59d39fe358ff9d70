#include "import/onnx/source.h"

#include <fmt/format.h>

#include <algorithm>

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
    } catch (const Unsupported&) {
      missing_.insert("the element type " + name_of_type(code));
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
    if (!find_entry(node.full_op())) missing_.insert(node.full_op());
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

/// What a caller has said of the inputs, beyond the file.
struct InputChoices {
  std::map<std::string, size_t, std::less<>>
      ranks;               ///< For inputs that declare none or are scalars, and for optional ones that are given.
  bool ties_names = true;  ///< Whether axes of one name have one size.

  bool operator==(const InputChoices&) const = default;
};

bool has_name(const ValueInfo::Axis& axis) { return axis.size < 0 && !axis.name.empty() && axis.name != "?"; }

/// The inputs that have no initializer, and then those that have one and are given anyway.
std::vector<const ValueInfo*> given_inputs(const GraphProto& graph, const InputChoices& choices) {
  std::vector<const ValueInfo*> inputs;
  for (const ValueInfo& input : graph.inputs) {
    if (!graph.initializers.contains(input.name) || choices.ranks.contains(input.name)) inputs.push_back(&input);
  }
  std::ranges::stable_partition(inputs,
                                [&](const ValueInfo* input) { return !graph.initializers.contains(input->name); });
  return inputs;
}

/// Axes with the same name share a symbol, and each other axis of unknown size gets its own.
Graph input_graph(const GraphProto& graph, const InputChoices& choices) {
  constexpr int64_t kUsualLength = 128;
  Builder builder;
  std::map<std::string, Dim> symbols;
  for (const ValueInfo* input : given_inputs(graph, choices)) {
    const auto rank = choices.ranks.find(input->name);
    std::vector<ValueInfo::Axis> axes = input->shape.value_or(std::vector<ValueInfo::Axis>());
    if (axes.empty() && rank != choices.ranks.end()) axes.resize(rank->second, {.size = input->shape ? 1 : -1});
    require(axes.size() <= kMaxRank, "the input '{}' has rank {}, and the limit is {}", input->name, axes.size(),
            kMaxRank);
    Type type{dtype_of(input->type)};
    for (const ValueInfo::Axis& axis : axes) {
      const std::string name = has_name(axis) && choices.ties_names ? std::string(axis.name)
                                                                    : fmt::format("{}_{}", input->name, type.rank());
      if (axis.size < 0 && !symbols.contains(name))
        symbols[name] = builder.symbol(name, type.shape.empty() ? 1 : kUsualLength);
      type.shape.push_back(axis.size < 0 ? symbols[name] : axis.size);
    }
    static_cast<void>(type.bytes());  // Throws if it overflows.
    builder.parameter(std::string(input->name), std::move(type));
  }
  return builder.finish();
}

class OnnxSource final : public Source {
 public:
  OnnxSource(std::shared_ptr<const ModelProto> model, InputChoices choices)
      : model_(std::move(model)), choices_(std::move(choices)), inputs_{{input_graph(graph_, choices_)}} {}

  const Graph& inputs() const override { return inputs_.main(); }

  std::vector<std::string> output_names() const override {
    std::vector<std::string> names;
    for (const ValueInfo& output : graph_.outputs) names.emplace_back(output.name);
    return names;
  }

  Imported import(const Example& example) const override {
    trace::Span span("import");
    span.describe("{} nodes", graph_.nodes.size());
    for (const int input : unranked_inputs()) {
      fail<Unsupported>("the input '{}' has no rank; give it a shape, with names for the sizes that vary",
                        given_inputs(graph_, choices_)[input]->name);
    }
    return import_draft(inputs_, example, [&](Draft& draft) { Translation(*model_, draft).run(); });
  }

  std::vector<std::filesystem::path> data_files() const override { return model_->data_files; }
  bool is_adaptable() const override { return true; }

  std::set<int> unranked_inputs() const override {
    const std::vector<const ValueInfo*> given = given_inputs(graph_, choices_);
    std::set<int> unranked;
    for (int i = 0; i < std::ssize(given); ++i) {
      if (!given[i]->shape && !choices_.ranks.contains(given[i]->name)) unranked.insert(i);
    }
    return unranked;
  }

  std::vector<OptionalInput> optional_inputs() const override {
    std::vector<OptionalInput> optional;
    for (const ValueInfo& input : graph_.inputs) {
      if (!is_optional(input) || choices_.ranks.contains(input.name)) continue;
      const std::vector<int64_t>& shape = graph_.initializers.at(input.name).shape;
      optional.push_back({std::string(input.name), {dtype_of(input.type), {shape.begin(), shape.end()}}});
    }
    return optional;
  }

  std::unique_ptr<const Source> adapted_to(const InputShapes& shapes) const override {
    InputChoices choices = choices_;
    std::map<std::string_view, int64_t> named_sizes;
    for (const ValueInfo& input : graph_.inputs) {
      const auto given = shapes.find(std::string(input.name));
      if (given == shapes.end()) continue;
      const std::vector<int64_t>& sizes = given->second;
      if (!input.shape || is_optional(input) || (input.shape->empty() && is_wrapped_scalar(sizes)))
        choices.ranks.emplace(given->first, sizes.size());
      for (size_t axis = 0; input.shape && axis < std::min(input.shape->size(), sizes.size()); ++axis) {
        const ValueInfo::Axis& declared = (*input.shape)[axis];
        if (has_name(declared) && sizes[axis] >= 0 &&
            named_sizes.emplace(declared.name, sizes[axis]).first->second != sizes[axis]) {
          choices.ties_names = false;
        }
      }
    }
    return choices == choices_ ? nullptr : std::make_unique<OnnxSource>(model_, std::move(choices));
  }

 private:
  bool is_optional(const ValueInfo& input) const { return graph_.initializers.contains(input.name); }

  std::shared_ptr<const ModelProto> model_;
  const GraphProto& graph_ = model_->graph;
  InputChoices choices_;
  Module inputs_;
};

}  // namespace

std::unique_ptr<const Source> open(const Bytes& file, const std::filesystem::path& path, FileAccess access) {
  trace::Span span("parse");
  span.describe("{} bytes", file.view.size());
  ModelProto model = decode_model(file, path, access);
  span.next("verify");
  Survey(model).run();
  return std::make_unique<OnnxSource>(std::make_shared<const ModelProto>(std::move(model)), InputChoices());
}

Graph inputs_of(const Bytes& file, const std::filesystem::path& path) {
  return input_graph(decode_model(file, path, FileAccess::kMap).graph, {});
}

bool is_wrapped_scalar(std::span<const int64_t> shape) {
  return !shape.empty() && std::ranges::count(shape, 1) == std::ssize(shape);
}

}  // namespace fusee::onnx
