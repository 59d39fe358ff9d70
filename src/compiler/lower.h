// The stages that turn a module into the two graphs that are scheduled. This is the place to start reading the
// compiler.
#pragma once

#include <functional>
#include <string_view>

#include "passes/passes.h"
#include "schedule/backend.h"

namespace fusee {

/// Called after each pass, with the pass's name and the resulting graph.
using PassObserver = std::function<void(std::string_view pass, const Graph&)>;

/// The module's entry point as one graph of portable nodes: calls are inlined, and weights that a dump had packed are
/// unpacked. Without `freeze`, no parameter is frozen.
Graph flatten(const Module& module, bool freeze);

/// Runs the portable passes, and then the back end's.
Graph run_passes(Graph flat, const Backend& backend, const PassObserver& observer = {});

/// The passes, and then the split into what runs once for each set of weights and what runs on each call.
/// It is pure: it reads no setting, cache or clock.
FrozenSplit lower(Graph flat, const Backend& backend, const PassObserver& observer = {});

}  // namespace fusee
