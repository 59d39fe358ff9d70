#pragma once

#include <memory>
#include <span>
#include <string>

#include "runtime/pages.h"

// Linux perf finds the names of generated code in the file /tmp/perf-PID.map.
namespace fusee {

/// From now on, this process writes that file. One that `perf record` has started does so unasked.
void enable_perf_map();
bool perf_map_enabled();

/// The file cannot say that code is gone, so `pages` stay mapped for good. A file that cannot be written is let be.
void add_to_perf_map(const std::string& name, std::span<const std::byte> code, std::shared_ptr<const Pages> pages);

}  // namespace fusee
