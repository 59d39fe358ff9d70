#pragma once

#include <nanobind/nanobind.h>

namespace fusee::python {

/// The native parts of fusee.jit: the signature's reader, the tracer of instructions, and the watch on state.
void bind_jit(nanobind::module_& module);

}  // namespace fusee::python
