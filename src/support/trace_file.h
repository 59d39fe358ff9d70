// Appends spans to a Chrome trace file, which is valid JSON after each write, even if several processes share it. Each
// function throws an Error if the file cannot be written, and then leaves the file as it was.
#pragma once

#include <span>
#include <string>

#include "support/trace.h"

namespace fusee::trace {

/// Begins a new trace. An existing file stays until the first append replaces it.
void start_file(const std::string& path);

void append_to_file(const std::string& path, std::span<const Event> events);

}  // namespace fusee::trace
