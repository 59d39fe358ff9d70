#pragma once

#include <span>
#include <string>

#include "support/trace.h"

// A Chrome trace that grows. It is whole after each write, also when several processes share it.
// Each function throws an Error if the file cannot be written, and then leaves it as it was.
namespace fusee::trace {

/// Begins a new trace. A file that is there stays until the first spans replace it.
void start_file(const std::string& path);

void append_to_file(const std::string& path, std::span<const Event> events);

}  // namespace fusee::trace
