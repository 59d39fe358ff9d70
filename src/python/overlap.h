// Finds the inputs of a call that overlap no other, and so may be overwritten in place.
#pragma once

#include <cstddef>
#include <span>
#include <vector>

namespace fusee::python {

/// For each range of memory, whether it is not empty and overlaps no other range.
std::vector<bool> find_unaliased(std::span<const std::span<const std::byte>> ranges);

}  // namespace fusee::python
