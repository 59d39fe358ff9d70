// The interface of the ATen importer: adds one PyTorch op at a time to a graph, and converts between strided tensors
// and the graph's dense ones.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include "graph/builder.h"
#include "ops/selection.h"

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
  /// The types that PyTorch inferred, where the caller has them: one for each tensor that the op returns. Results take
  /// their sizes from here, because PyTorch knows facts about symbols that Fusee does not.
  std::vector<std::optional<Type>> result_types;
  std::string module;  ///< The path of the module that ran the op.
  /// The seed of a random op, an i64 of rank 0. A random op without a seed is refused.
  Value seed;
  /// Without one, an op whose result's size comes from data is refused.
  ops::Selector* selector = nullptr;
  /// Whether the first argument is dense and channels-last in PyTorch. That decides how eager's resizing ops round.
  bool channels_last = false;
};

/// The names, with overloads, of all ops that have an entry.
std::vector<std::string> supported_ops();

/// The names and defaults by which an op's arguments are bound: "self, dim=-1". Throws Unsupported without an entry.
std::string signature_of(std::string_view op);

/// When an op's results alias its first argument.
enum class Sharing : uint8_t {
  kNever,
  kAlways,
  kIfStridesAllow,  ///< As for reshape.
  kIfUnchanged,     ///< The op returns its argument, unless the dtype or the strides differ, or `copy` is set.
};

/// Empty for an op that has no entry.
std::optional<Sharing> sharing_of(std::string_view op);

/// The out-of-place twin of an op that writes to its first argument: "aten.add.Tensor" for "aten.add_.Tensor". The twin
/// may have no entry. Empty for an op that is not in-place.
std::optional<std::string> functional_form(std::string_view op);

/// Adds the op's nodes, and returns a Value for each tensor that it returns, lists flattened. A result that
/// Fusee cannot compute is an empty Value. Throws Unsupported, which names the op and the reason, for an op or
/// a case of it that has no entry; the builder stays usable.
std::vector<Value> import_op(Builder& builder, const Invocation& invocation);

/// A parameter for a tensor with these strides, in elements. The caller passes the address of its first element.
/// The parameter is dense: the tensor's axes in memory order, or else the whole range that they span.
Value import_input(Builder& builder, std::string name, const Type& type, const std::vector<Dim>& strides, bool frozen);

/// Like import_input(), but calls `dense` for the tensor's memory instead of adding a parameter.
Value strided(const Type& type, const std::vector<Dim>& strides, const std::function<Value(const Type&)>& dense);
/// The inverse of strided(): permutes `value` into the memory order of `strides`. Empty unless the strides are dense in
/// some order of the axes.
Value in_memory_order(Value value, const std::vector<Dim>& strides);

/// Makes `value` the next output, to be written with these strides, which are those of some dense order of its axes.
/// Throws Unsupported for any others.
void export_output(std::string name, Value value, const std::vector<Dim>& strides);

}  // namespace fusee::aten
