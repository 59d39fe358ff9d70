#pragma once

#include "compiler/compilation.h"

namespace fusee::python {

/// Runs Python's handlers for the signals that have arrived, and throws what they raise. It takes the GIL.
void run_signal_handlers();

/// Is called without the GIL. The observer shows the progress, and throws Python's KeyboardInterrupt on Ctrl-C.
void measure_interruptibly(const std::function<void(const tune::Observer&)>& measure);

/// Logs what is wrong with the store, once for each message. A warning could be an error, and this must not be.
void log_store_problem(const Compilation& compilation);

}  // namespace fusee::python
