// The family of scatters, whose data decides where they write.
#pragma once

#include <optional>

#include "schedule/backend.h"

namespace fusee::cpu {

std::optional<Kernel> scatter_kernel(const KernelRequest& request);

}  // namespace fusee::cpu
