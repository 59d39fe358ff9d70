// Writes /tmp/perf-PID.map, in which Linux perf finds the names of generated kernels.
#pragma once

#include <memory>
#include <span>
#include <string>

#include "runtime/pages.h"

namespace fusee {

/// Makes this process write the map from now on. It is enabled automatically under `perf record`.
void enable_perf_map();
bool perf_map_enabled();

/// Adds one kernel to the map. The format cannot remove an entry, so `pages` stay mapped until the process ends. A
/// failure to write is ignored.
void add_to_perf_map(const std::string& name, std::span<const std::byte> code, std::shared_ptr<const Pages> pages);

}  // namespace fusee
