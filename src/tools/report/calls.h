// Explains calls: the tables of where their wall time went, and of the largest losses with their causes and remedies.
#pragma once

#include <span>

#include "support/call_log.h"
#include "tools/report/listing.h"

namespace fusee::report {

using Logs = std::vector<std::shared_ptr<calls::Log>>;

// Both describe a log's later calls, or its first while there is no other.

/// A table for each log that has a call, the costliest first.
Listing list_calls(const Logs& logs);

/// The three largest losses, among the parts of calls outside kernels, and the time by which each of `kernels` misses
/// the roofline. `callers` has, for each of their graphs, the log of the calls that run it, or null.
Listing list_losses(const Logs& logs, std::span<const KernelRow> kernels = {}, const Logs& callers = {});

}  // namespace fusee::report
