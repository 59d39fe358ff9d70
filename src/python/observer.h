// Connects long native work, such as tuning, to Python: Ctrl-C, the progress bar and logging.
#pragma once

#include "compiler/compilation.h"

namespace fusee::python {

/// Runs Python's handlers for the signals that have arrived, and throws what they raise. It takes the GIL.
void run_signal_handlers();

/// Calls `measure` with an observer that shows the progress, and throws Python's KeyboardInterrupt on Ctrl-C. Call this
/// without the GIL.
void measure_interruptibly(const std::function<void(const tune::Observer&)>& measure);

/// Logs any problem with the tuning store, once for each message. It is not a Python warning, since a filter could turn
/// that into an error.
void log_store_problem(const Compilation& compilation);
/// Gives the message to the logger `fusee`. It needs the GIL.
void log_warning(const std::string& message);

}  // namespace fusee::python
