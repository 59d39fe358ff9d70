// Binds the tools: the machine's peak rates, reports, trace spans, the gate's meter, and the command.
#pragma once

#include <nanobind/nanobind.h>

namespace fusee::python {

void bind_limits(nanobind::module_& module);
void bind_reports(nanobind::module_& module);
void bind_trace(nanobind::module_& module);
void bind_gate(nanobind::module_& module);
void bind_command(nanobind::module_& module);

}  // namespace fusee::python
