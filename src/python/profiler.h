// Forwards Fusee's trace spans to torch.profiler.
#pragma once

#include <memory>

#include "support/trace.h"

namespace fusee::python {

/// Shows this thread's spans in torch.profiler, each as "fusee::NAME". It is made and destroyed with the GIL.
std::shared_ptr<trace::Listener> profiler_listener();

}  // namespace fusee::python
