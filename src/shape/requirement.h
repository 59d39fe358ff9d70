// Conditions that a program places on its symbolic sizes, which each call checks.
#pragma once

#include <span>
#include <string>

#include "shape/type.h"

namespace fusee {

/// A condition on a call's sizes: `slack` >= 0, unless `elements` is zero. `failure` is the error message.
struct Requirement {
  Dim slack;
  Dim elements = 1;
  std::string failure;

  bool holds(std::span<const int64_t> sizes) const {
    return slack.evaluate(sizes) >= 0 || elements.evaluate(sizes) == 0;
  }
  bool operator==(const Requirement&) const = default;
};

/// Throws an Error if a size is negative or a requirement fails. The message gives the sizes and the first failure.
void check_sizes(std::span<const Requirement> requirements, std::span<const Symbol> symbols,
                 std::span<const int64_t> sizes);

/// Throws an Error unless `value`, which the op `origin` computed, can be a size.
void check_size_from_data(int64_t value, std::string_view origin);

}  // namespace fusee
