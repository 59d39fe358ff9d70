#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "plan/target.h"
#include "schedule/cost_model.h"
#include "schedule/kernel.h"

// The configs that a kernel can have, and which of them are worth trying.
namespace fusee {

/// "tile=6x4 ragged=0 unroll=4 block=132x128x384 rows_first=1 prefetch=1 split=auto"
std::string config_text(const Kernel& kernel);

/// `kernel` with the config that `text` spells, or nothing unless that is a valid one for it.
std::optional<Kernel> with_config(Kernel kernel, std::string_view text);

Kernel with_default_config(Kernel kernel, const CostModel& costs);

/// Whether the emitters make right code from the kernel's config, on every ISA and at all sizes.
bool has_valid_config(const Kernel& kernel);

/// The cost model's runners-up to a default config, most promising first: each is its best under another assumption.
std::vector<Kernel> shortlist(const Kernel& kernel, const CostModel& costs);

/// The valid configs that are one step away along one coordinate, most promising first.
std::vector<Kernel> neighbours(const Kernel& kernel, const CostModel& costs);

}  // namespace fusee
