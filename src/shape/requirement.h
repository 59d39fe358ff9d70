#pragma once

#include <span>
#include <string>

#include "shape/type.h"

namespace fusee {

/// A condition on a call's sizes: `slack` is not negative, unless `elements` is zero.
struct Requirement {
  Dim slack;
  Dim elements = 1;
  std::string failure;
};

/// Throws an Error that gives the sizes and the first failure. A negative size is one too.
void check_sizes(std::span<const Requirement> requirements, std::span<const Symbol> symbols,
                 std::span<const int64_t> sizes);

}  // namespace fusee
