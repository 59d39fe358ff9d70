// The attributes of each op in the text form, listed once for both the printer and the parser.
#pragma once

#include <array>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "graph/graph.h"

namespace fusee::text {

/// One member of each of a convolution's axes, written as a list.
template <class T>
struct WindowColumn {
  std::vector<op::WindowAxis>* window;
  T op::WindowAxis::* member;
};

/// Where an attribute's value is. A bool is written as its name alone, if it is true.
using Field =
    std::variant<bool*, int*, int64_t*, double*, std::string*, ReduceKind*, Dim*, std::optional<Dim>*,
                 std::optional<DType>*, std::vector<int>*, std::vector<Dim>*, WindowColumn<int64_t>, WindowColumn<Dim>>;

struct Attribute {
  std::string_view name;
  Field field;
  bool required = false;
};

/// The attributes point into the arguments. Types, constants and callees are written by position, and are not here.
std::vector<Attribute> attributes_of(Op& op, Origin& origin);

/// The op that `word` names, with every attribute at its default.
std::optional<Op> blank_op(std::string_view word);

/// The word for each Symbol::Kind, in its order.
inline constexpr std::array<std::string_view, 4> kSymbolKinds{"given", "data", "seed", "call_number"};

/// The fraction bits of an f64, which tell NaNs apart, and those of the NaN that is written "nan".
inline constexpr uint64_t kFractionMask = (uint64_t{1} << 52) - 1;
inline constexpr uint64_t kPlainNanFraction = uint64_t{1} << 51;

}  // namespace fusee::text
