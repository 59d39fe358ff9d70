// The families of scatter and sort, whose data decides where they write. Their operands are dense, and they have no
// configs.
#pragma once

#include <optional>

#include "schedule/backend.h"

namespace fusee::cpu {

std::optional<Kernel> scatter_kernel(const KernelRequest& request);
std::optional<Kernel> sort_kernel(const KernelRequest& request);

}  // namespace fusee::cpu
