#pragma once

#include <array>

#include "graph/builder.h"
#include "import/pt2/program.h"

// Batch and instance norm in training write to their running statistics, although their schemas do not say so.
namespace fusee::pt2 {

/// The places of the running mean and variance among such a norm's arguments.
inline constexpr std::array<size_t, 2> kStatistics{3, 4};
inline constexpr size_t kMomentum = 6;

/// The norm's result then does not depend on them.
bool updates_statistics(const Operation& operation);

/// What the norm of x leaves in its argument at `place`, which held `running`.
Value updated_statistic(const Operation& operation, size_t place, Value x, Value running, Value momentum);

}  // namespace fusee::pt2
