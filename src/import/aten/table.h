// The table that maps ATen ops to their handlers, and the functions by which one handler calls another.
#pragma once

#include <span>
#include <string_view>
#include <variant>
#include <vector>

#include "import/aten/call.h"

namespace fusee::aten {

using Values = std::vector<Value>;

/// How to import some ops. A handler throws an Error for a case in which it cannot give eager's answer.
struct Entry {
  /// "add.Tensor, add.Scalar". The namespace is "aten" and the overload "default", unless they are given.
  std::string_view names;
  std::string_view signature;  ///< In the syntax of Signature.
  std::variant<Value (*)(const Call&), Values (*)(const Call&)> handler;
  Sharing sharing = Sharing::kNever;
};

/// Imports another op, named as in an Entry. For the handlers of ops that PyTorch composes from others.
Values call(const Call& caller, std::string_view op, Argument::List arguments);
/// Like call(), where the other op's results are the caller's results, and so take the caller's result types.
Values forward(const Call& caller, std::string_view op, Argument::List arguments);

/// Differentiates the first result of `op` with respect to x. The caller's first argument is the incoming gradient.
/// `op` is called with x, followed by the caller's arguments in the range [first, end).
Value gradient_of(const Call& caller, std::string_view op, Value x, int first, int end);

template <class T>
Argument list_of(const std::vector<T>& items) {
  Argument::List list;
  for (const T& item : items) list.emplace_back().value = item;
  return {std::move(list)};
}

// The entries of each family of ops, defined in the file of that name.
std::span<const Entry> activation_entries();
std::span<const Entry> algebra_entries();
std::span<const Entry> arithmetic_entries();
std::span<const Entry> arranging_entries();
std::span<const Entry> contraction_entries();
std::span<const Entry> criterion_entries();
std::span<const Entry> distance_entries();
std::span<const Entry> factory_entries();
std::span<const Entry> formula_entries();
std::span<const Entry> gradient_entries();
std::span<const Entry> indexing_entries();
std::span<const Entry> layer_entries();
std::span<const Entry> layer_gradient_entries();
std::span<const Entry> loss_entries();
std::span<const Entry> norm_entries();
std::span<const Entry> pooling_entries();
std::span<const Entry> quantization_entries();
std::span<const Entry> random_entries();
std::span<const Entry> recurrent_entries();
std::span<const Entry> reduction_entries();
std::span<const Entry> reshaping_entries();
std::span<const Entry> resizing_entries();
std::span<const Entry> sampling_entries();
std::span<const Entry> scatter_entries();
std::span<const Entry> searching_entries();
std::span<const Entry> selection_entries();
std::span<const Entry> sorting_entries();
std::span<const Entry> special_entries();
std::span<const Entry> static_quantization_entries();
std::span<const Entry> statistic_entries();
std::span<const Entry> transformer_entries();
std::span<const Entry> unary_entries();
std::span<const Entry> view_entries();

}  // namespace fusee::aten
