// Typed access to the arguments and result types of one ATen op, for the handler that imports it.
#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "import/aten/signature.h"
#include "ops/views.h"

namespace fusee::aten {

/// A parameter's position or its name.
struct Key {
  Key(int position) : position(position) {}  // NOLINT(google-explicit-constructor)
  Key(const char* name) : name(name) {}      // NOLINT(google-explicit-constructor)

  int position = 0;
  const char* name = nullptr;
};

/// An invocation whose arguments are bound to a signature. Reading an argument as the wrong type throws an Error that
/// names the argument.
class Call {
 public:
  Call(Builder& builder, const Invocation& invocation, const Signature& signature)
      : builder_(builder), invocation_(invocation), signature_(signature), arguments_(signature.bind(invocation)) {}

  Builder& builder() const { return builder_; }

  const Argument& argument(Key key) const { return *arguments_.at(position(key)); }
  /// Whether the op has this parameter, and it is not None.
  bool has(Key key) const;
  template <class T>
  bool is(Key key) const {
    return std::holds_alternative<T>(argument(key).value);
  }

  Value tensor(Key key) const;
  // None is an empty Value.
  Value optional_tensor(Key key) const { return has(key) ? tensor(key) : Value(); }
  std::vector<Value> tensors(Key key) const;
  /// Like tensors(), but an item may be None, which gives an empty Value.
  std::vector<Value> optional_tensors(Key key) const;

  Dim size(Key key) const;
  /// One int stands for a list of one.
  std::vector<Dim> sizes(Key key) const;
  // These refuse a symbolic value.
  int64_t integer(Key key) const;
  /// One int stands for `count` of them.
  std::vector<int64_t> integers(Key key, size_t count) const;
  double number(Key key) const;
  std::vector<double> numbers(Key key) const;
  /// Whether the argument is a number, and is this one.
  bool equals(Key key, double number) const;

  // For a parameter that is None or absent, these give false, "" and `otherwise`.
  bool flag(Key key) const;
  std::string_view text(Key key) const;
  DType dtype(Key key, DType otherwise) const;

  // A negative axis counts from the end, and a tensor of rank 0 counts as having one.
  int axis(Key key, int rank) const;
  ops::Axes axes(Key key, int rank) const;

  /// A tensor or a number as `dtype`, ready to broadcast to the result's shape. Integers wrap.
  Value operand(Key key, DType dtype) const;
  /// Like operand(), but a number that `dtype` cannot hold is an Error.
  Value checked_operand(Key key, DType dtype) const;
  /// Like checked_operand(), for a bound of a clamp: a negative bound for an unsigned `dtype` is an Error too.
  Value bound(Key key, DType dtype) const;

  Value seed() const;
  ops::Selector& selector() const;
  /// An invocation with these arguments, and this one's seed and selector.
  Invocation nested(Argument::List arguments) const;
  bool is_channels_last() const { return invocation_.channels_last; }

  /// What PyTorch inferred for result `index`, or null.
  const Type* result(size_t index = 0) const;
  size_t result_count() const { return invocation_.result_types.size(); }
  /// The size of `axis` of result `index`. For a symbolic `computed`, this is PyTorch's expression for that size, if
  /// there is one, which its guards have simplified.
  Dim result_size(int axis, const Dim& computed, size_t index = 0) const;
  /// PyTorch's default float dtype. That is a global setting, which the importer can only infer from the result's type.
  DType default_float() const;

 private:
  int position(Key key) const;
  std::optional<Scalar> constant_number(Key key) const;
  template <class T>
  const T& get(const Argument& argument, Key key, std::string_view expected) const;
  int64_t constant_of(const Dim& size, Key key) const;

  Builder& builder_;
  const Invocation& invocation_;
  const Signature& signature_;
  std::vector<const Argument*> arguments_;
};

}  // namespace fusee::aten
