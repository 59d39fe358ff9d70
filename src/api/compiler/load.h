// Loads a model file of any format, and compiles it at loading or when it is called.
#pragma once

#include <cstdio>

#include "api/runtime/model.h"
#include "compiler/compiled_function.h"
#include "import/source/source.h"
#include "support/trace.h"

namespace fusee::api {

/// The most compiled variants that a model keeps, for sizes or values that need different graphs.
inline constexpr size_t kMostVariants = 8;

/// Detects the format from the contents and the file name. For a .fusee file, returns the stored graph without its
/// weights. `access` applies to other files that this one refers to.
std::unique_ptr<const Source> open_source(const Bytes& file, const std::string& path,
                                          FileAccess access = FileAccess::kCopy);

Interface interface_of(const Source& source);

/// The threads and callbacks that the embedding program, such as Python, gives a model.
struct Host {
  Executor* executor = &own_executor();
  /// Called after each compile, on the thread that waited for it.
  std::function<void(const std::shared_ptr<Compilation>&, const std::shared_ptr<trace::Timeline>&)> on_compile;
  /// Told, once for each model, why a call has made it compile again.
  std::function<void(const std::string&)> warn = [](const std::string& text) {
    std::fprintf(stderr, "fusee: %s\n", text.c_str());
  };
  /// Wraps each tuning run, and gives it an observer, which may stop the run by throwing.
  std::function<void(const std::function<void(const tune::Observer&)>&)> measure = [](const auto& tune) { tune({}); };
};

/// Loads a file of any format. A model that is not compiled yet is compiled here if its graph does not depend on the
/// call, and otherwise by its calls. No file is read afterwards, unless the options ask to map the files, or a later
/// call of an ONNX model gives different sizes to axes of one name, or wraps a scalar, once the original weights have
/// been freed. That call throws an Error if the files have changed.
std::unique_ptr<Model> load(const std::string& path, const Options& options, Host host = {});

/// Loads an ONNX model from bytes, which must outlive it. It cannot have external data.
std::unique_ptr<Model> load_onnx(std::string_view bytes, const Options& options, Host host = {});

}  // namespace fusee::api
