// The object behind fusee._native.Timeline, which collects trace spans for reports and trace files.
#pragma once

#include <optional>

#include "support/trace.h"

namespace fusee::python {

/// A timeline that listens for the length of a `with` block.
struct ScopedTimeline {
  std::shared_ptr<trace::Timeline> timeline = std::make_shared<trace::Timeline>();
  std::optional<trace::Listening> listening;
  size_t written = 0;  ///< The number of events that are already in the trace file.
};

}  // namespace fusee::python
