// Walks the nodes of an ONNX model, resolves their names, and runs each node's entry.
#pragma once

#include <memory>
#include <unordered_map>

#include "import/onnx/proto.h"
#include "import/source/draft.h"

namespace fusee::onnx {

/// What a name stands for: a tensor, a sequence of them, or, for an optional input that is left out, neither.
struct Item {
  Item() = default;
  Item(Value tensor) : value(tensor) {}  // NOLINT(google-explicit-constructor)
  explicit Item(std::vector<Value> list) : sequence(std::make_shared<const std::vector<Value>>(std::move(list))) {}

  Value value;
  std::shared_ptr<const std::vector<Value>> sequence;
  int code_bits = 0;  ///< For a weight of a CodeType, whose `value` has one code in each byte.
};

/// The names that one graph defines while it is translated.
struct Scope {
  const GraphProto* graph = nullptr;
  Scope* outer = nullptr;
  int64_t opset = 0;
  int depth = 0;
  std::string path;                                         ///< The enclosing function calls, as "f/g/".
  std::map<std::string_view, const Attribute*> attributes;  ///< Those of the innermost function call.
  std::unordered_map<std::string_view, Item> items;
};

/// One attempt to turn a model into a graph. Functions are expanded.
class Translation {
 public:
  Translation(const ModelProto& model, Draft& draft) : model_(model), draft_(draft) {}

  /// Translates the main graph, and sets the draft's outputs.
  void run() &&;

  Draft& draft() { return draft_; }
  Builder& builder() { return draft_.builder(); }
  Assumptions& assumptions() { return draft_.assumptions(); }
  ConstantFolder& constants() { return draft_.constants(); }

  Item weight(const TensorProto& tensor);
  /// Translates a graph that is an attribute of a node in `outer`, such as a loop's body.
  std::vector<Item> run_nested(const GraphProto& graph, Scope& outer, std::vector<Item> arguments);
  void count_step() { draft_.count_step(); }

  /// The If, Loop and Scan nodes that failed to become native branches or loops. They are not tried again when an
  /// enclosing loop is unrolled.
  std::set<const NodeProto*>& declined() { return declined_; }
  /// The axes that were found to change in the states of a Loop.
  ops::Resizing& resizing_of(const NodeProto& loop) { return resizing_[&loop]; }

 private:
  std::vector<Item> run_graph(Scope& scope, std::vector<Item> arguments);
  void run_node(const NodeProto& node, Scope& scope);
  std::vector<Item> apply(const NodeProto& node, Scope& scope, const std::vector<Item>& inputs);
  Item look_up(std::string_view name, Scope& scope);
  Value folded(Value x);

  const ModelProto& model_;
  Draft& draft_;
  std::unordered_map<const TensorProto*, Item> tensors_;
  std::set<const NodeProto*> declined_;
  std::map<const NodeProto*, ops::Resizing> resizing_;
};

}  // namespace fusee::onnx
