// Binds the measuring tools: the machine's peak rates, reports on compiled graphs, trace spans, and the gate's meter.
#pragma once

#include <nanobind/nanobind.h>

namespace fusee::python {

void bind_limits(nanobind::module_& module);
void bind_reports(nanobind::module_& module);
void bind_trace(nanobind::module_& module);
void bind_gate(nanobind::module_& module);

}  // namespace fusee::python
