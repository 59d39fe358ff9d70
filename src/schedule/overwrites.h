#pragma once

#include <span>
#include <vector>

#include "schedule/schedule.h"

namespace fusee {

/// Those of `wanted` in which no element of the input is read after the output has replaced it. Unless a scatter
/// writes the output, nothing may fault from then on either, so that a call that fails leaves the input as it was.
std::vector<Overwrite> safe_overwrites(const Schedule& schedule, std::span<const Overwrite> wanted);

}  // namespace fusee
