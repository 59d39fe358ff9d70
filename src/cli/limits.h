// Says in a few plain lines which sizes a compiled file accepts.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "shape/requirement.h"

namespace fusee::cli {

/// A line for each size that the conditions limit, such as "length must be at most 512". `sizes` meets them all.
/// Symbols past its end, such as the capacity of a cache, are not the caller's to give, and are left out.
std::vector<std::string> describe_limits(std::span<const Requirement> conditions, std::span<const Symbol> symbols,
                                         std::span<const int64_t> sizes);

}  // namespace fusee::cli
