// Binds the native parts of fusee.jit: the signature reader, the bytecode tracer, and the checks on Python's state.
#pragma once

#include <nanobind/nanobind.h>

namespace fusee::python {

void bind_jit(nanobind::module_& module);

}  // namespace fusee::python
