#pragma once

#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include "graph/builder.h"

namespace fusee::aten {

/// An argument of an ATen op, as PyTorch passes it.
///
/// monostate is None. An int or a SymInt is a Dim. A string stands for itself, and for a device ("cpu"),
/// a layout ("strided") or a memory format ("channels_last").
struct Argument {
  using List = std::vector<Argument>;
  std::variant<std::monostate, Value, Dim, double, bool, DType, std::string, List> value;
};

struct Invocation {
  std::string op;  ///< With its overload: "aten.add.Tensor", "aten.relu.default".
  std::vector<Argument> arguments;
  std::vector<std::pair<std::string, Argument>> keywords;
  /// The types that PyTorch inferred, one for each tensor that the op returns, where the caller has them.
  /// PyTorch knows facts about symbols that we do not, so results take their sizes from here.
  std::vector<std::optional<Type>> result_types;
  std::string module;  ///< The path of the module that ran the op.
  /// For a random op: an i64 of rank 0, from which all its numbers follow. Without one, the op is refused.
  Value seed;
  /// Whether PyTorch has the first argument dense, with its channels last. That decides how it rounds in resizing.
  bool channels_last = false;
};

/// The names, with overloads, of all ops that have an entry.
std::vector<std::string> supported_ops();

/// The names and defaults by which an op's arguments are bound: "self, dim=-1". Throws Unsupported without an entry.
std::string signature_of(std::string_view op);

/// When an op's results lie in the memory of its first argument.
enum class Sharing : uint8_t {
  kNever,
  kAlways,
  kIfStridesAllow,  ///< As for reshape.
  kIfUnchanged,     ///< It returns the argument itself, unless the dtype or the strides differ, or `copy` is set.
};

/// Empty for an op that has no entry.
std::optional<Sharing> sharing_of(std::string_view op);

/// For an op that writes to its first argument, such as "aten.add_.Tensor", the one that returns the new values.
/// It may have no entry.
std::optional<std::string> functional_form(std::string_view op);

/// Adds the op's nodes, and returns a Value for each tensor that it returns, lists flattened. A result that
/// Fusee cannot compute is an empty Value. Throws Unsupported, which names the op and the reason, for an op or
/// a case of it that has no entry; the builder stays usable.
std::vector<Value> import_op(Builder& builder, const Invocation& invocation);

/// A parameter for a tensor with these strides, in elements. The caller passes the address of its first element.
/// The parameter is dense: the tensor's axes in memory order, or else the whole range that they span.
Value import_input(Builder& builder, std::string name, const Type& type, const std::vector<Dim>& strides, bool frozen);

/// The same, where `dense` gives the tensor in memory.
Value strided(const Type& type, const std::vector<Dim>& strides, const std::function<Value(const Type&)>& dense);
/// The reverse, for strides that are dense in some order: the axes in that order. Else an empty Value.
Value in_memory_order(Value value, const std::vector<Dim>& strides);

/// Makes `value` the next output, to be written with these strides, which are those of some dense order of its axes.
/// Throws Unsupported for any others.
void export_output(std::string name, Value value, const std::vector<Dim>& strides);

}  // namespace fusee::aten
