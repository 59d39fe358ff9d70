// load_file() for libfusee_runtime, which has no compiler and loads only .fusee files.
#include "api/c/load_file.h"

namespace fusee::api {

std::unique_ptr<Model> load_file(const std::string& path, const Options& options) {
  const Bytes file = read_model(path, file_access(options));
  require(is_artefact(file.view), "{} is no .fusee file, and this library has no compiler; run 'fusee compile' on it",
          path);
  return load_artefact(file, path, options, own_executor());
}

}  // namespace fusee::api
