// The conditions that eager PyTorch puts on the sizes of an op's operands, and that an archive leaves out.
#pragma once

#include <span>

#include "import/aten/importer.h"
#include "shape/requirement.h"

namespace fusee::pt2 {

/// Whether a symbol is 0 or 1 in the call that the program is imported for.
bool has_small_size(const Builder& builder);

/// What eager demands of the sizes of an op that has been imported, and that gave `results`.
///
/// Tracing takes each size to be at least 2, so an archive has no guard against, say, the maximum of an empty axis.
std::vector<Requirement> size_conditions(Builder& builder, const aten::Invocation& call,
                                         std::span<const Value> results);

}  // namespace fusee::pt2
