// Binds LoadedModel, the native class behind fusee.load, which runs a model file on NumPy arrays.
#pragma once

#include <nanobind/nanobind.h>

namespace fusee::python {

void bind_loaded_model(nanobind::module_& module);

}  // namespace fusee::python
