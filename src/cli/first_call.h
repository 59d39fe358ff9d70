#pragma once

#include <functional>
#include <vector>

#include "cli/model.h"
#include "support/trace.h"

namespace fusee::cli {

/// Does `work` as the span "first call", and returns its spans. With the option `trace` it also writes them to that
/// file, even if the work fails.
std::vector<trace::Event> trace_first_call(const ModelRequest& request, const std::function<void()>& work);

}  // namespace fusee::cli
