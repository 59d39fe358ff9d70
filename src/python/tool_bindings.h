#pragma once

#include <nanobind/nanobind.h>

// The parts of fusee._native that show what a compile did, and what the machine can do.
namespace fusee::python {

void bind_limits(nanobind::module_& module);
void bind_reports(nanobind::module_& module);
void bind_trace(nanobind::module_& module);
void bind_gate(nanobind::module_& module);

}  // namespace fusee::python
