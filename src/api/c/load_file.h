// How the C API loads a file. libfusee and libfusee_runtime each link their own definition.
#pragma once

#include "api/runtime/model.h"

namespace fusee::api {

/// The one function in which the two libraries differ.
std::unique_ptr<Model> load_file(const std::string& path, const Options& options);

}  // namespace fusee::api
