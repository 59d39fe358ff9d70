// Binds the logs and accounts through which Python's front ends say where the time of a call goes.
#pragma once

#include <nanobind/nanobind.h>

#include "support/call_log.h"

namespace fusee::python {

// Python holds these, and not the objects themselves. Otherwise a copy of the pointer would keep a Python object alive,
// and whichever thread dropped the last one would need the GIL.

struct AccountHandle {
  std::shared_ptr<calls::Account> account;
};

struct LogHandle {
  std::shared_ptr<calls::Log> log;
};

void bind_call_logs(nanobind::module_& module);

}  // namespace fusee::python
