// Typed access to the inputs and attributes of one ONNX node, for the entry that imports it.
#pragma once

#include <functional>
#include <utility>

#include "import/onnx/translation.h"
#include "ops/control.h"
#include "ops/views.h"

namespace fusee::onnx {

using Integers = std::vector<int64_t>;

/// One node, as its entry sees it. Reading an input or attribute that is missing, or of the wrong kind, throws an
/// Error.
class Call {
 public:
  Call(Translation& translation, Scope& scope, const NodeProto& node, std::vector<Item> inputs,
       std::map<std::string_view, const Attribute*> attributes)
      : translation_(translation),
        scope_(scope),
        node_(node),
        inputs_(std::move(inputs)),
        attributes_(std::move(attributes)) {}

  Translation& translation() const { return translation_; }
  Builder& builder() const { return translation_.builder(); }
  int64_t opset() const { return scope_.opset; }
  const NodeProto& node() const { return node_; }
  std::string_view op() const { return node_.op; }

  // Inputs and outputs.
  std::vector<Item>& items() { return inputs_; }
  const Item& item(size_t i) const { return inputs_.at(i); }
  size_t count() const { return inputs_.size(); }
  bool has(size_t i) const { return i < count() && (inputs_[i].value || inputs_[i].sequence); }
  Value operator[](size_t i) const;
  /// Empty if the input is omitted.
  Value optional(size_t i) const { return has(i) ? (*this)[i] : Value(); }
  Value ranked(size_t i, int least, int most) const;
  std::vector<Value> all() const;
  const std::vector<Value>& sequence(size_t i) const;
  size_t outputs() const { return node_.outputs.size(); }
  bool wants(size_t i) const { return i < outputs() && !node_.outputs[i].empty(); }

  Draft& draft() const { return translation_.draft(); }
  /// The values of an input, as sizes. Those that come from data must not be negative.
  std::vector<Dim> dims(size_t i) const { return draft().sizes((*this)[i]); }
  /// The values of an input, or of the attribute `name` that older opsets have in its place, as i64 of rank 0.
  std::vector<Value> scalars(size_t i, std::string_view name = {}) const;
  /// A value of rank 0 as a Dim, if it follows from the file and from sizes.
  std::optional<Dim> known(Value x) const;

  // The values of an input at import time. ConstantFolder::insist finds them, and may add guards or restart the import.
  const Tensor& tensor(size_t i) const { return translation_.constants().tensor((*this)[i]); }
  Integers integers(size_t i) const;
  std::vector<double> reals(size_t i) const;
  /// A list that is the attribute `name` in older opsets, and input `i` in newer ones. Its values are needed now.
  std::optional<std::vector<Dim>> dims_from(std::string_view name, size_t i) const;
  /// Like dims_from(), but an empty list counts as absent.
  std::optional<std::vector<Dim>> listed(std::string_view name, size_t i) const;

  // Attributes. An attribute is required unless a default is passed.
  const Attribute* attribute(std::string_view name) const;
  int64_t integer(std::string_view name, std::optional<int64_t> otherwise = {}) const;
  bool flag(std::string_view name, bool otherwise = false) const { return integer(name, otherwise) != 0; }
  /// A switch of com.microsoft's attention ops, which only 1 turns on. ONNX Runtime writes -1 for one that is unset.
  bool is_one(std::string_view name) const { return integer(name, 0) == 1; }
  double real(std::string_view name, std::optional<double> otherwise = {}) const;
  /// One of `choices`, of which the first is the default.
  std::string_view choice(std::string_view name, std::initializer_list<std::string_view> choices) const;
  /// A list of `length` integers. If the attribute is absent or empty, each is `otherwise`.
  Integers list(std::string_view name, size_t length, int64_t otherwise) const;
  const GraphProto& graph(std::string_view name) const;
  std::vector<Item> run(const GraphProto& graph, std::vector<Item> arguments) const;
  /// The name of the first attribute that is not zero and that the entry has not read. Empty if there is none.
  std::string_view unread_attribute() const;

  // Comparisons of sizes. What the symbols leave open is answered for the example call, and becomes a guard.
  bool at_most(const Dim& a, const Dim& b) const { return translation_.assumptions().at_most(a, b); }
  bool same(const Dim& a, const Dim& b) const { return translation_.assumptions().same(a, b); }
  Dim smaller(const Dim& a, const Dim& b) const { return translation_.assumptions().smaller(a, b); }
  Dim larger(const Dim& a, const Dim& b) const { return translation_.assumptions().larger(a, b); }
  bool is_unknown(const Dim& size) const { return translation_.assumptions().is_unknown(size); }
  void require_at_most(const Dim& a, const Dim& b, std::string_view failure) const {
    translation_.assumptions().require_at_most(a, b, failure);
  }
  void require_same(const Dim& a, const Dim& b, std::string_view failure) const {
    translation_.assumptions().require_same(a, b, failure);
  }
  /// For what no other import could do without either: `failure` is the error of any call in which a is more than b.
  void insist_at_most(const Dim& a, const Dim& b, const std::string& failure) const;
  /// Rewrites the size of x's `axis` as the expression `size`. The two must be equal.
  Value with_size(Value x, int axis, const Dim& size) const;
  /// Rewrites sizes that broadcast in the example call so that they also broadcast as Dims. The last `kept` axes of
  /// each value are left alone.
  void align(std::span<Value> values, int kept = 0) const;

  Value number(DType dtype, Scalar value) const { return constant(builder(), dtype, value); }
  Value size(const Dim& dim) const { return size_value(builder(), dim); }
  /// A constant tensor that is computed at import time, from each element's row-major position.
  Value table(DType dtype, Integers shape, const std::function<Scalar(int64_t position)>& element) const;

 private:
  bool align_unknown_sizes(std::span<Value> values, int back) const;

  Translation& translation_;
  Scope& scope_;
  const NodeProto& node_;
  std::vector<Item> inputs_;
  std::map<std::string_view, const Attribute*> attributes_;
  mutable std::set<std::string_view> read_;
};

inline int64_t fix(const Dim& dim) { return Assumptions::fix(dim); }

/// A negative axis counts from the end.
int axis_of(int64_t axis, int rank);
/// Applies axis_of() to each axis. A repeated axis is an Error.
ops::Axes axes_of(const std::vector<Dim>& axes, int rank);
/// Reshapes a tensor of one element to rank 0. An empty Value stays empty.
Value scalar(Value x);

/// Stacks the values along a new axis. There must be at least one value.
Value stack(std::vector<Value> values, int axis);

}  // namespace fusee::onnx
