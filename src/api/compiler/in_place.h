// Finds the outputs of a model that only add to an input or overwrite parts of it, so that a session can keep each such
// pair in one array.
#pragma once

#include "graph/graph.h"
#include "plan/plan.h"
#include "plan/state.h"

namespace fusee::api {

struct InPlace {
  /// Its appends take and give whole arrays, with their room. Their capacities are further symbols.
  Module module;
  std::vector<Append> appends;
  std::vector<OutputAlias> aliases;  ///< One for each append, and for each output that is a scatter into an input.
};

/// `caller_inputs` gives each parameter's index among the caller's inputs, or -1 if it must stay as it is. Parameters
/// past its end do too. The `guards` tell which sizes are equal.
InPlace update_in_place(Module module, std::span<const int> caller_inputs, std::span<const Requirement> guards);

}  // namespace fusee::api
