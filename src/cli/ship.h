#pragma once

#include <ostream>
#include <string>

#include "cli/model.h"

namespace fusee::cli {

/// The arguments of `fusee compile`. Its option `isa` may repeat.
struct ShipRequest : ModelRequest {
  std::string output;
};

void ship(ShipRequest request, std::ostream& out);

}  // namespace fusee::cli
