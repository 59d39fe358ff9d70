// Binds `describe_onnx`, which tells InferenceSession what an ONNX model says of itself.
#pragma once

#include <nanobind/nanobind.h>

namespace fusee::python {

void bind_onnx_metadata(nanobind::module_& module);

}  // namespace fusee::python
