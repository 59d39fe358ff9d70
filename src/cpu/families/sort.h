// The family of sorts, which give positions.
#pragma once

#include <optional>

#include "schedule/backend.h"

namespace fusee::cpu {

std::optional<Kernel> sort_kernel(const KernelRequest& request);

}  // namespace fusee::cpu
