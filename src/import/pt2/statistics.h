// The updates that batch and instance norm make to their running statistics in training, which their schemas omit.
#pragma once

#include <array>

#include "graph/builder.h"
#include "import/pt2/program.h"

namespace fusee::pt2 {

/// The places of the running mean and variance among such a norm's arguments.
inline constexpr std::array<size_t, 2> kStatistics{3, 4};
inline constexpr size_t kMomentum = 6;

/// Whether the op is a norm that updates running statistics. Its result then does not depend on them.
bool updates_statistics(const Operation& operation);

/// The new value of the running statistic in argument `place`, whose old value is `running`, after a norm of x.
Value updated_statistic(const Operation& operation, size_t place, Value x, Value running, Value momentum);

}  // namespace fusee::pt2
