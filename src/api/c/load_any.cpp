// load_file() for libfusee, which has the compiler and loads every format.
#include "api/c/load_file.h"
#include "api/compiler/load.h"

namespace fusee::api {

std::unique_ptr<Model> load_file(const std::string& path, const Options& options) { return load(path, options); }

}  // namespace fusee::api
