#pragma once

#include <cstddef>
#include <span>
#include <vector>

namespace fusee::python {

/// For each range of memory, whether it has bytes and shares none with another.
std::vector<bool> find_unaliased(std::span<const std::span<const std::byte>> ranges);

}  // namespace fusee::python
