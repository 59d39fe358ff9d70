#pragma once

#include <nanobind/nanobind.h>

namespace fusee::python {

/// Binds the class under fusee.load.
void bind_loaded_model(nanobind::module_& module);

}  // namespace fusee::python
