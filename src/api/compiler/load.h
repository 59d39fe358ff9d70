#pragma once

#include "api/runtime/model.h"
#include "compiler/compiled_function.h"
#include "import/source/source.h"
#include "support/trace.h"

namespace fusee::api {

/// The most compiled variants that a model keeps, for sizes or values that need different graphs.
inline constexpr size_t kMostVariants = 8;

/// Tells the format by the bytes, and by the name. For a .fusee file it gives the graph inside, without the weights.
/// `access` is for the files that this one names.
std::unique_ptr<const Source> open_source(const Bytes& file, const std::string& path,
                                          FileAccess access = FileAccess::kCopy);

struct Host {
  Executor* executor = &own_executor();
  /// Is given each compile, on the thread that waited for it.
  std::function<void(const std::shared_ptr<Compilation>&, const std::shared_ptr<trace::Timeline>&)> on_compile;
  /// Runs each tuning, and gives it an observer, which may stop it by throwing.
  std::function<void(const std::function<void(const tune::Observer&)>&)> measure = [](const auto& tune) { tune({}); };
};

/// Any format. A model that is not compiled yet is compiled here if its graph is fixed, and else by its calls.
/// Unless the options ask to map them, no file is read afterwards.
std::unique_ptr<Model> load(const std::string& path, const Options& options, Host host = {});

}  // namespace fusee::api
