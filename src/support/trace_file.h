#pragma once

#include <span>
#include <string>

#include "support/trace.h"

// A Chrome trace that grows. It is whole after each write, also when several processes share it.
// Each function throws an Error if the file cannot be written.
namespace fusee::trace {

/// Replaces whatever the file held with a trace that has no spans.
void start_file(const std::string& path);

void append_to_file(const std::string& path, std::span<const Event> events);

}  // namespace fusee::trace
