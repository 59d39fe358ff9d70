#pragma once

#include <memory>
#include <unordered_map>

#include "import/onnx/folder.h"
#include "import/onnx/proto.h"

namespace fusee::onnx {

/// The most nodes that a model may come to, with its functions expanded and its loops unrolled.
inline constexpr int64_t kMaxNodes = 1'000'000;

/// What a name stands for: a tensor, a sequence of them, or, for an optional input that is left out, neither.
struct Item {
  Item() = default;
  Item(Value tensor) : value(tensor) {}  // NOLINT(google-explicit-constructor)
  explicit Item(std::vector<Value> list) : sequence(std::make_shared<const std::vector<Value>>(std::move(list))) {}

  Value value;
  std::shared_ptr<const std::vector<Value>> sequence;
};

/// The names of one graph, while it is translated.
struct Scope {
  const GraphProto* graph = nullptr;
  Scope* outer = nullptr;
  int64_t opset = 0;
  int depth = 0;
  std::string path;                                         ///< Of the functions that it is in.
  std::map<std::string_view, const Attribute*> attributes;  ///< Of the innermost one's call.
  std::unordered_map<std::string_view, Item> items;
};

/// One attempt to turn a model into a graph. Functions are expanded.
class Translation {
 public:
  /// `inputs` has the example's sizes as its hints. The symbols in `fixed` are taken as constants.
  Translation(const ModelProto& model, const Graph& inputs, const Example& example, const std::set<int>& fixed);

  /// Throws Restart if more symbols must be fixed.
  Imported run() &&;

  Builder& builder() { return builder_; }
  Assumptions& assumptions() { return assumptions_; }
  Folder& folder() { return folder_; }

  Value weight(const TensorProto& tensor);
  Value weight(const Tensor& tensor);
  /// A graph that is an attribute of a node in `outer`.
  std::vector<Item> run_nested(const GraphProto& graph, Scope& outer, std::vector<Item> arguments);
  /// Throws an Error past kMaxNodes.
  void count_step();

  /// The nodes that could not become branches or loops of the graph. Each is tried once, however often it is unrolled.
  std::set<const NodeProto*>& declined() { return declined_; }

  /// The operand of each softmax over a last axis, by its result.
  std::unordered_map<NodeId, Value>& softmaxes() { return softmaxes_; }

 private:
  std::vector<Item> run_graph(Scope& scope, std::vector<Item> arguments);
  void run_node(const NodeProto& node, Scope& scope);
  std::vector<Item> apply(const NodeProto& node, Scope& scope, const std::vector<Item>& inputs);
  Item look_up(std::string_view name, Scope& scope);
  Value weight(const Type& type, std::string name, Bytes bytes);
  Value folded(Value x);
  const void* read(const op::Parameter& parameter, bool insist);

  const ModelProto& model_;
  const Example& example_;
  Builder builder_;
  Assumptions assumptions_;
  Folder folder_;
  std::vector<Item> inputs_;
  std::vector<Bytes> weights_;
  std::unordered_map<const TensorProto*, Value> tensors_;
  std::set<size_t> inspected_;
  std::set<const NodeProto*> declined_;
  std::unordered_map<NodeId, Value> softmaxes_;
  int64_t steps_ = 0;
};

}  // namespace fusee::onnx
