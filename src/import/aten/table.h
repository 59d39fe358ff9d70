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
  std::string_view signature;  ///< As Signature reads it.
  std::variant<Value (*)(const Call&), Values (*)(const Call&)> handler;
};

// One for each family, in the file of that name.
std::span<const Entry> activation_entries();
std::span<const Entry> arithmetic_entries();
std::span<const Entry> contraction_entries();
std::span<const Entry> factory_entries();
std::span<const Entry> indexing_entries();
std::span<const Entry> norm_entries();
std::span<const Entry> pooling_entries();
std::span<const Entry> reduction_entries();
std::span<const Entry> transformer_entries();
std::span<const Entry> unary_entries();
std::span<const Entry> view_entries();

}  // namespace fusee::aten
